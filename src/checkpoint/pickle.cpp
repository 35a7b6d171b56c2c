#include "checkpoint/pickle.h"

#include <algorithm>

#include "checkpoint/json.h"
#include "checkpoint/pickle_input.h"

namespace noria {

class Pickle::Interpreter {
 public:
  Interpreter(Pickle& pickle, PickleInput& input, Allowlist allows)
      : pickle_(pickle), input_(input), allows_(allows) {}

  Value run() {
    for (Opcode opcode = input_.opcode(); opcode != Opcode::stop; opcode = input_.opcode()) step(opcode);
    if (stack_.size() != 1 || !marks_.empty()) input_.damaged();
    return stack_[0];
  }

 private:
  static constexpr std::string_view ordered_dict = "collections.OrderedDict";

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::proto: input_.take(1); return;
      case Opcode::frame: input_.take(8); return;
      case Opcode::mark: return mark();
      case Opcode::binfloat: input_.take(8); [[fallthrough]];
      case Opcode::none:
      case Opcode::newtrue:
      case Opcode::newfalse: return push({.kind = Kind::plain});
      case Opcode::binint1: return push_integer(static_cast<int64_t>(input_.number(1)));
      case Opcode::binint2: return push_integer(static_cast<int64_t>(input_.number(2)));
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(input_.number(1));
      case Opcode::short_binstring:
      case Opcode::short_binunicode: return push_text(Kind::text, input_.take(input_.number(1)));
      case Opcode::binstring:
      case Opcode::binunicode: return push_text(Kind::text, input_.take(input_.number(4)));
      case Opcode::global: return read_global();
      case Opcode::stack_global: return pop_global();
      case Opcode::empty_tuple: return gather(Kind::tuple, last(0));
      case Opcode::tuple1: return gather(Kind::tuple, last(1));
      case Opcode::tuple2: return gather(Kind::tuple, last(2));
      case Opcode::tuple3: return gather(Kind::tuple, last(3));
      case Opcode::tuple: return gather(Kind::tuple, pop_mark());
      case Opcode::empty_list: return push_empty(Kind::list);
      case Opcode::append: return extend(Kind::list, last(1));
      case Opcode::appends: return extend(Kind::list, pop_mark());
      case Opcode::empty_dict: return push_empty(Kind::dict);
      case Opcode::setitem: return extend(Kind::dict, last(2));
      case Opcode::setitems: return extend(Kind::dict, pop_mark());
      case Opcode::binput: return remember(input_.number(1));
      case Opcode::long_binput: return remember(input_.number(4));
      case Opcode::memoize: return remember(memo_.size());
      case Opcode::binget: return recall(input_.number(1));
      case Opcode::long_binget: return recall(input_.number(4));
      case Opcode::binpersid: return gather(Kind::persistent, last(1));
      case Opcode::reduce: return reduce();
      case Opcode::build: return build();
      default: input_.refuse(opcode);
    }
    // clang-format on
  }

  void count(size_t values) {
    values_ += values;
    if (values_ > most_values) input_.refuse_because("holds more than the limit of ", most_values, " values");
  }

  void check_depth(size_t depth) const {
    if (depth > deepest) input_.refuse_because("nests deeper than the limit of ", deepest, " levels");
  }

  // Where the top `values` of the stack start. They may not lie under a mark.
  size_t last(size_t values) const {
    if (values > stack_.size() - (marks_.empty() ? 0 : marks_.back())) input_.damaged();
    return stack_.size() - values;
  }

  void mark() {
    marks_.push_back(stack_.size());
    check_depth(marks_.size());
  }

  size_t pop_mark() {
    if (marks_.empty()) input_.damaged();
    const size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  void push(Value value) {
    if (stack_.size() == tallest_stack)
      input_.refuse_because("stacks more than the limit of ", tallest_stack, " values");
    stack_.push_back(value);
  }

  Value pop(Kind kind) {
    const Value value = stack_[last(1)];
    if (value.kind != kind) input_.damaged();
    stack_.pop_back();
    return value;
  }

  void push_integer(int64_t number) { push({.kind = Kind::integer, .number = number}); }

  void push_signed(size_t bytes) {
    if (bytes == 0) return push_integer(0);
    if (bytes > 8) return push_text(Kind::big_integer, input_.take(bytes));
    const size_t spare_bits = 64 - 8 * bytes;
    push_integer(static_cast<int64_t>(input_.number(bytes) << spare_bits) >> spare_bits);
  }

  void push_text(Kind kind, std::string_view text) {
    push({kind, 0, static_cast<uint32_t>(text.size()), static_cast<int64_t>(pickle_.texts_.size())});
    pickle_.texts_ += text;
  }

  void push_global(std::string_view module, std::string_view name) {
    const std::string global = std::string(module).append(".").append(name);
    if (global != ordered_dict && !allows_(global)) {
      input_.refuse_because("refers to ", excerpt(global),
                            "; Noria runs no code, and reads only plain dictionaries of tensors");
    }
    count(divide_up(global.size(), sizeof(Value)));  // The memo can make many from a few bytes.
    push_text(Kind::global, global);
  }

  void read_global() {
    const std::string module = input_.line();
    push_global(module, input_.line());
  }

  void pop_global() {
    const Value name = pop(Kind::text);
    push_global(pickle_.text(pop(Kind::text)), pickle_.text(name));
  }

  void push_empty(Kind kind) {
    count(2);
    push({kind, 1, 0, static_cast<int64_t>(pickle_.growing_items_.size())});
    pickle_.growing_items_.emplace_back();
  }

  // Moves the stack from `start` up into a container's table.
  void move_into(Value& container, std::vector<Value>& table, size_t start) {
    count(stack_.size() - start);
    for (const Value& item : std::span(stack_).subspan(start)) {
      container.depth = std::max(container.depth, static_cast<uint8_t>(item.depth + 1));
      table.push_back(item);
    }
    check_depth(container.depth);
    stack_.resize(start);
  }

  void gather(Kind kind, size_t start) {
    Value value{kind, 1, static_cast<uint32_t>(stack_.size() - start),
                static_cast<int64_t>(pickle_.fixed_items_.size())};
    move_into(value, pickle_.fixed_items_, start);
    push(value);
  }

  void extend(Kind kind, size_t start) {
    const size_t added = stack_.size() - start;
    Value& container = stack_[last(added + 1)];
    if (container.kind != kind || (kind == Kind::dict && added % 2 != 0)) input_.damaged();
    move_into(container, pickle_.growing_items_[static_cast<size_t>(container.number)], start);
  }

  void remember(size_t place) {
    if (place > input_.bytes_taken()) input_.damaged();  // Picklers number their places from 0 or 1.
    count(minus_or_zero(place + 1, memo_.size()));
    if (place >= memo_.size()) memo_.resize(place + 1);
    memo_[place] = stack_[last(1)];
  }

  void recall(size_t place) {
    if (place >= memo_.size() || memo_[place].kind == Kind::unset) input_.damaged();
    push(memo_[place]);
  }

  void reduce() {
    const size_t start = last(2);
    if (stack_[start].kind != Kind::global || stack_.back().kind != Kind::tuple) input_.damaged();
    if (pickle_.text(stack_[start]) != ordered_dict) return gather(Kind::call, start);
    const auto arguments = pickle_.items(stack_.back());
    stack_.resize(start);
    push_empty(Kind::dict);
    if (arguments.empty()) return;

    // Python 2 passes the contents as a list of pairs.
    if (arguments.size() != 1 || arguments[0].kind != Kind::list) input_.damaged();
    for (const Value& pair : pickle_.items(arguments[0])) {
      if (pickle_.items(pair).size() != 2) input_.damaged();
      for (const Value& item : pickle_.items(pair)) push(item);
      extend(Kind::dict, last(2));
    }
  }

  // A state dict's attributes are its `_metadata`: the versions of modules, which say nothing about tensors.
  void build() {
    pop(Kind::dict);
    if (stack_[last(1)].kind != Kind::dict) input_.damaged();
  }

  Pickle& pickle_;
  PickleInput& input_;
  Allowlist allows_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
  size_t values_ = 0;
};

Pickle::Pickle(const File& file, size_t offset, size_t end, Allowlist allows) {
  PickleInput input(file, offset, end);
  root_ = Interpreter(*this, input, allows).run();
  end_ = input.position();
}

std::string_view Pickle::text(Value value) const {
  if (value.kind != Kind::text && value.kind != Kind::global && value.kind != Kind::big_integer) return {};
  return std::string_view(texts_).substr(static_cast<size_t>(value.number), value.size);
}

std::span<const Pickle::Value> Pickle::items(Value value) const {
  const auto place = static_cast<size_t>(value.number);
  if (value.kind == Kind::list || value.kind == Kind::dict) return growing_items_[place];
  if (value.kind != Kind::tuple && value.kind != Kind::call && value.kind != Kind::persistent) return {};
  return std::span(fixed_items_).subspan(place, value.size);
}

}  // namespace noria
