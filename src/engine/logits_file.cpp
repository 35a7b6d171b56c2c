#include <fcntl.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/writable_file.h"
#include "noria/scoring.h"

namespace noria {
namespace {

template <class Kind>
const Kind& opened(const std::unique_ptr<Kind>& file) {
  if (!file) fail("a file of logits that is writable cannot be read, nor any other written");
  return *file;
}

}  // namespace

LogitsFile::LogitsFile(std::filesystem::path path, bool writable) {
  if (writable) {
    writer_ = std::make_unique<WritableFile>(std::move(path), O_CREAT);
  } else {
    reader_ = std::make_unique<File>(std::move(path));
  }
}

LogitsFile::~LogitsFile() = default;

void LogitsFile::write(size_t offset, std::span<const float> values) const {
  opened(writer_).write(offset * sizeof(float), std::as_bytes(values));
}

void LogitsFile::read(size_t offset, std::span<float> values) const {
  opened(reader_).read(offset * sizeof(float), values.size_bytes(), values.data());
}

void LogitsFile::expect(size_t offset, size_t count) const {
  opened(reader_).expect(offset * sizeof(float), count * sizeof(float));
}

void LogitsFile::sync() const { opened(writer_).flush(); }

}  // namespace noria
