#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/tensors.h"
#include "checkpoint/weight.h"

namespace noria {

// A checkpoint's tensors, which a family claims by name and shape.
class Catalogue {
 public:
  // Reads the headers in `folder`.
  static Catalogue open(const std::filesystem::path& folder);

  // Has whatever is claimed, in the config's data type and in no file. It lets a plan do without the weights.
  static Catalogue assume(const Config& config);

  // Whether a tensor is stored and not yet claimed.
  bool has(const std::string& name) const;

  Weight matrix(const std::string& name, size_t outputs, size_t inputs, Layout layout = Layout::output_major);
  Weight vector(const std::string& name, size_t size);

  // Passes over a tensor that plays no part in the result, if it is there.
  void skip(const std::string& name);

  // Call after the last claim. Fails on tensors that were missing, and on any that nothing claimed.
  void check_complete() const;

  const std::vector<std::shared_ptr<const File>>& files() const { return files_; }

 private:
  Weight claim(const std::string& name, const std::vector<size_t>& shape, Layout layout);

  std::string folder_;
  Tensors unclaimed_;
  std::vector<std::shared_ptr<const File>> files_;
  std::vector<std::string> missing_;
  std::optional<Format> assumed_;
};

}  // namespace noria
