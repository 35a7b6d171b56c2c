#include "checkpoint/pickle_input.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "checkpoint/pickle.h"

namespace noria {

uint64_t PickleInput::number(size_t bytes) {
  uint64_t value = 0;
  std::memcpy(&value, take(bytes).data(), bytes);
  return value;
}

std::string PickleInput::line() {
  std::string text;
  for (char c = take(1)[0]; c != '\n'; c = take(1)[0]) {
    text += c;
    check_text(text.size());
  }
  return text;
}

std::string_view PickleInput::take(size_t bytes) {
  check_text(bytes);
  if (bytes_taken() + bytes > Pickle::largest)
    refuse_because("is larger than the limit of ", format_size(Pickle::largest));
  if (bytes > unread_.size()) {
    if (bytes > end_ - next_) {
      if (end_ < file_.size()) damaged();
      fail(file_.name(), " is truncated inside its header; download it again");
    }
    piece_.resize(std::min(16 * Pickle::longest_text, end_ - next_));
    file_.read(next_, piece_.size(), piece_.data());
    unread_ = piece_;
  }
  const std::string_view taken = unread_.substr(0, bytes);
  unread_.remove_prefix(bytes);
  next_ += bytes;
  return taken;
}

void PickleInput::check_text(size_t bytes) const {
  if (bytes > Pickle::longest_text)
    refuse_because("holds a string longer than the limit of ", format_size(Pickle::longest_text));
}

void PickleInput::refuse(Opcode opcode) const {
  const std::map<int, std::string_view> names{
      {'0', "POP"},
      {'1', "POP_MARK"},
      {'2', "DUP"},
      {'B', "BINBYTES"},
      {'C', "SHORT_BINBYTES"},
      {'F', "FLOAT"},
      {'I', "INT"},
      {'L', "LONG"},
      {'P', "PERSID"},
      {'S', "STRING"},
      {'V', "UNICODE"},
      {'d', "DICT"},
      {'g', "GET"},
      {'i', "INST"},
      {'l', "LIST"},
      {'o', "OBJ"},
      {'p', "PUT"},
      {0x81, "NEWOBJ"},
      {0x82, "EXT1"},
      {0x83, "EXT2"},
      {0x84, "EXT4"},
      {0x8b, "LONG4"},
      {0x8d, "BINUNICODE8"},
      {0x8e, "BINBYTES8"},
      {0x8f, "EMPTY_SET"},
      {0x90, "ADDITEMS"},
      {0x91, "FROZENSET"},
      {0x92, "NEWOBJ_EX"},
      {0x96, "BYTEARRAY8"},
      {0x97, "NEXT_BUFFER"},
      {0x98, "READONLY_BUFFER"},
  };
  const auto name = names.find(static_cast<int>(opcode));
  if (name == names.end()) damaged();
  refuse_because("uses the opcode ", name->second, "; Noria reads only plain dictionaries of tensors");
}

void PickleInput::damaged() const { refuse_because("is damaged before byte ", next_, "; download it again"); }

}  // namespace noria
