#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fail.h"
#include "base/file.h"

namespace noria {

enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

// A pickle's opcodes and operands. It is read in pieces, because only its last opcode tells where it ends.
class PickleInput {
 public:
  PickleInput(const File& file, size_t offset, size_t end)
      : file_(file), start_(offset), next_(offset), end_(end) {}

  size_t position() const { return next_; }
  size_t bytes_taken() const { return next_ - start_; }

  Opcode opcode() { return static_cast<Opcode>(number(1)); }
  uint64_t number(size_t bytes);
  std::string line();

  // Valid until the next read.
  std::string_view take(size_t bytes);

  void check_text(size_t bytes) const;
  [[noreturn]] void refuse(Opcode opcode) const;
  [[noreturn]] void damaged() const;

  template <class... Parts>
  [[noreturn]] void refuse_because(const Parts&... parts) const {
    fail(file_.name(), " has a pickle that ", parts...);
  }

 private:
  const File& file_;
  size_t start_;
  size_t next_;
  size_t end_;
  std::string piece_;
  std::string_view unread_;
};

}  // namespace noria
