#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensors.h"
#include "checkpoint/weight.h"

namespace noria {

using Shape = std::vector<size_t>;

// A checkpoint's tensors that nothing has taken yet.
class Stock {
 public:
  // Makes up whatever is taken, in no file. It lets a plan do without the weights.
  Stock() = default;

  // Reads the headers in `folder`.
  explicit Stock(const std::filesystem::path& folder);

  static Stock of_gguf(const std::filesystem::path& file, Tensors tensors);

  const std::string& name() const { return folder_; }
  bool is_gguf() const { return is_gguf_; }
  bool is_assumed() const { return files_.empty() && !is_gguf_; }
  const std::vector<std::shared_ptr<const File>>& files() const { return files_; }

  const StoredTensor* find(const std::string& name) const;

  // Checks a tensor's shape and type. One that is missing is made up with the first type, and noted.
  StoredTensor take(const std::string& name, const Shape& shape, const std::vector<std::string>& types,
                    bool may_be_transposed = false);

  // Takes a tensor of scales, as rows of `shape.back()`.
  Extent take_scales(const std::string& name, const Shape& shape, Scales::Type& type,
                     bool may_be_exponents = false);

  // Takes a matrix of I32.
  Extent take_words(const std::string& name, const Shape& shape);

  // Takes a list of each input's group, if there is one. Returns it unless they lie in order.
  std::optional<StoredTensor> take_order(const std::string& name, size_t inputs, size_t group_size,
                                         bool expected);

  // These pass over tensors that play no part in the result, if they are there.
  void skip(const std::string& name) { tensors_.erase(name); }
  void skip_if_zeros(const std::string& name);
  void skip_all_under(const std::string& prefix);

  // Call after the last one is taken. Fails on tensors that were missing, and on any that are left.
  void check_complete() const;

 private:
  void list_files();
  const char* settings() const { return is_gguf_ ? "its metadata" : "config.json"; }

  std::string folder_;
  bool is_gguf_ = false;
  Tensors tensors_;
  std::vector<std::shared_ptr<const File>> files_;
  std::string first_missing_;
  size_t missing_ = 0;
};

}  // namespace noria
