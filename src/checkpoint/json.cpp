#include "checkpoint/json.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"

namespace noria {
namespace {

constexpr size_t most_values = size_t{1} << 19;

// Copying and printing a value recurse, and it may take 30 times the memory of its text, so these are checked
// before there is one.
void check_limits(std::string_view text, const std::string& source) {
  size_t depth = 0;
  size_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (c == '\\') ++i;
    if (quoted) continue;
    if ((c == ',' || c == '{' || c == '[') && ++values > most_values)
      fail(source, " holds more than the limit of ", most_values, " values");
    if (c == '}' || c == ']') depth = minus_or_zero(depth, 1);
    if ((c == '{' || c == '[') && ++depth > deepest_json) {
      fail(source, " nests deeper than the limit of ", deepest_json, " levels");
    }
  }
}

}  // namespace

Json parse_json_object(std::string_view text, const std::string& source) {
  check_limits(text, source);
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, minus_or_zero(error.byte, 1));
    fail(source, " is not valid UTF-8 JSON: error at byte ", error.byte, ", on line ",
         1 + std::count(before.begin(), before.end(), '\n'));
  } catch (const Json::out_of_range&) {
    fail(source, " holds a number that is too large");
  }
  if (!value.is_object()) fail(source, " is not a JSON object");
  return value;
}

Json read_json_object(const std::filesystem::path& path) {
  const File file(path);
  if (file.size() > largest_json)
    fail(file.name(), " is larger than the limit of ", format_size(largest_json));
  std::string text(file.size(), '\0');
  file.read(0, text.size(), text.data());
  return parse_json_object(text, file.name());
}

std::string excerpt(const Json& value) {
  constexpr size_t longest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

}  // namespace noria
