#include "compress/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

namespace noria {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(path_.string() + ".partial"),
      file_(partial_, O_CREAT | O_TRUNC | O_NOFOLLOW, 0666,
            "; the files that are finished are kept, so run this again to resume") {}

OutputFile::~OutputFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

void OutputFile::commit() {
  flush();
  if (rename(partial_.c_str(), path_.c_str()) != 0) file_.fail_to_write();
  partial_.clear();
}

}  // namespace noria
