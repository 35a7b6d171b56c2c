#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace noria {

// A Python pickle, read as data. Nothing is imported or called: a call is kept as a name and its arguments.
// Values are handles into flat tables, so a shared one is never copied and nothing is freed by recursion.
class Pickle {
 public:
  // A tensor takes about 130 bytes and 30 values.
  static constexpr size_t largest = 32 * MiB;
  static constexpr size_t most_values = size_t{6} << 20;  // In containers and the memo together.
  static constexpr size_t tallest_stack = size_t{1} << 16;
  static constexpr size_t deepest = 32;
  static constexpr size_t longest_text = 4 * KiB;

  enum class Kind : uint8_t {
    unset,
    plain,  // None, a boolean or a float, whose value is not kept.
    integer,
    big_integer,  // Its text is its little-endian bytes.
    text,
    global,  // Its text is "module.name".
    tuple,
    list,
    dict,        // Its items are keys and values in turn.
    call,        // Its items are a global and a tuple of arguments.
    persistent,  // Its item is the persistent id.
  };

  struct Value {
    Kind kind = Kind::unset;
    uint8_t depth = 0;
    uint32_t size = 0;
    int64_t number = 0;  // An integer's value, or a place in a table.
  };

  // Says whether a global may appear. collections.OrderedDict always may, and makes a dict.
  using Allowlist = bool (*)(std::string_view global);

  // Reads the pickle that starts at `offset` and stops by `end`.
  Pickle(const File& file, size_t offset, size_t end, Allowlist allows);

  Value root() const { return root_; }

  // The offset in the file of the next byte after the pickle.
  size_t end() const { return end_; }

  // Each is empty for a value of a kind that has none.
  std::string_view text(Value value) const;
  std::span<const Value> items(Value value) const;

 private:
  class Interpreter;

  std::string texts_;
  std::vector<Value> fixed_items_;
  std::vector<std::vector<Value>> growing_items_;  // Of each list and dict.
  Value root_;
  size_t end_ = 0;
};

}  // namespace noria
