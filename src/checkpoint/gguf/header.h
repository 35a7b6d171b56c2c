#pragma once

#include <functional>

#include "checkpoint/config.h"
#include "checkpoint/json.h"
#include "checkpoint/tensors.h"

namespace noria {

// The header of one GGUF file. Long lists, the vocabulary above all, stay in the file until asked for.
class GgufHeader {
 public:
  static constexpr size_t largest_header = 256 * MiB;
  static constexpr size_t most_keys = size_t{1} << 16;
  static constexpr size_t most_tensors = size_t{1} << 18;
  static constexpr size_t longest_list = size_t{1} << 22;
  static constexpr size_t longest_name = 1024;
  static constexpr size_t longest_text = 1 * MiB;

  // The file ends inside its header.
  struct Truncated : Error {
    using Error::Error;
  };

  static bool starts(const File& file);

  explicit GgufHeader(const std::filesystem::path& path);

  const File& file() const { return *file_; }

  // The file's length, were all of its tensors there.
  size_t whole_size() const { return whole_size_; }

  // A list that the file lacks counts as empty.
  void for_each_text(const std::string& key, const std::function<void(std::string_view)>& visit) const;
  std::vector<double> numbers(const std::string& key) const;

  Config settings() const;

  // Single values and short lists of numbers. A value that was left in the file is a note that says so.
  Json values = Json::object();

  // Types have the names of their `Format`. A tensor of a type that has none counts no bytes.
  Tensors tensors;

 private:
  class Input;
  struct List {
    uint32_t type = 0;
    size_t count = 0;
    size_t offset = 0;
  };

  Json read_value(Input& input, const std::string& key);
  void read_tensors(Input& input, size_t count);

  std::shared_ptr<const File> file_;
  std::map<std::string, List> lists_;
  size_t whole_size_ = 0;
  size_t kept_bytes_ = 0;
};

// Text that is not UTF-8 is mended.
std::string json_text(const Json& value);

}  // namespace noria
