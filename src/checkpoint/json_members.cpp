#include "checkpoint/json_members.h"

#include <algorithm>
#include <istream>
#include <vector>

#include "base/fail.h"

namespace noria {
namespace {

class FileRange : public std::streambuf {
 public:
  FileRange(const File& file, size_t offset, size_t bytes)
      : file_(file), next_(offset), end_(offset + bytes), piece_(std::min(bytes, 256 * KiB)) {}

 private:
  int_type underflow() override {
    const size_t bytes = std::min(piece_.size(), end_ - next_);
    if (bytes == 0) return traits_type::eof();
    file_.read(next_, bytes, piece_.data());
    next_ += bytes;
    if (next_ < end_) file_.expect(next_, std::min(piece_.size(), end_ - next_));
    setg(piece_.data(), piece_.data(), piece_.data() + bytes);
    return traits_type::to_int_type(piece_[0]);
  }

  const File& file_;
  size_t next_;
  size_t end_;
  std::vector<char> piece_;
};

// Takes the parser's events and builds only the members that are wanted.
class Members {
 public:
  Members(const std::string& source, std::string_view within, const MemberVisitor& visit)
      : source_(source), within_(within), visit_(visit), level_(within.empty() ? 1 : 2) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(Json::number_integer_t value) { return scalar(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return scalar(value); }
  bool number_float(Json::number_float_t value, const std::string&) { return scalar(value); }
  bool string(const std::string& value) { return scalar(value); }
  bool binary(const Json::binary_t&) { return scalar(nullptr); }
  bool start_object(size_t) { return open(Json::value_t::object); }
  bool start_array(size_t) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& text) {
    (open_.empty() ? name_ : inner_key_) = text;
    return true;
  }

  bool parse_error(size_t byte, const std::string&, const Json::exception& error) {
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr)
      fail(source_, " holds a number that is too large");
    fail(source_, " is not valid UTF-8 JSON: error at byte ", byte);
  }

 private:
  static constexpr size_t most_values = size_t{1} << 18;

  Json& place(Json value) {
    values_ = open_.empty() ? 0 : values_ + 1;
    if (values_ > most_values)
      fail(source_, " has an entry with more than the limit of ", most_values, " values");
    if (open_.empty()) return member_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[inner_key_] = std::move(value);
  }

  bool scalar(Json value) {
    if (depth_ == 0) fail(source_, " is not a JSON object");
    if (!wanted_) return true;
    place(std::move(value));
    if (open_.empty()) visit_(name_, member_);
    return true;
  }

  bool open(Json::value_t type) {
    const bool is_object = type == Json::value_t::object;
    if (depth_ == 0 && !is_object) fail(source_, " is not a JSON object");
    if (++depth_ > deepest_json) fail(source_, " nests deeper than the limit of ", deepest_json, " levels");
    if (wanted_) open_.push_back(&place(type));
    if (depth_ == level_) wanted_ = is_object && name_ == within_;
    return true;
  }

  bool close() {
    if (depth_-- == level_) wanted_ = false;
    if (!wanted_) return true;
    open_.pop_back();
    if (open_.empty()) visit_(name_, member_);
    return true;
  }

  const std::string& source_;
  std::string_view within_;
  const MemberVisitor& visit_;
  size_t level_;  // The depth of the object whose members are visited.
  size_t depth_ = 0;
  bool wanted_ = false;  // Whether the parser is inside that object.
  std::string name_;
  Json member_;
  size_t values_ = 0;        // Inside `member_`.
  std::vector<Json*> open_;  // The unfinished arrays and objects of `member_`.
  std::string inner_key_;
};

}  // namespace

void read_json_members(const File& file, size_t offset, size_t bytes, const std::string& source,
                       std::string_view within, const MemberVisitor& visit) {
  FileRange range(file, offset, bytes);
  std::istream text(&range);
  Members members(source, within, visit);
  Json::sax_parse(text, &members);
}

}  // namespace noria
