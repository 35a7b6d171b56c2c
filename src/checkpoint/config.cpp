#include "checkpoint/config.h"

#include "checkpoint/json.h"

namespace noria {

Config::Config(std::shared_ptr<const Json> object, std::string location)
    : object_(std::move(object)), location_(std::move(location)) {}

Config Config::read(const std::filesystem::path& path) {
  return {std::make_shared<Json>(read_json_object(path)), path.string() + ": "};
}

Config Config::parse(const std::string& text, const std::string& source) {
  return {std::make_shared<Json>(parse_json_object(text, source)), source + ": "};
}

std::string Config::file() const {
  return std::filesystem::path(location_.substr(0, location_.rfind(": "))).filename().string();
}

std::string Config::dump() const {
  return object_->dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool Config::has(const std::string& key) const {
  const auto found = object_->find(key);
  return found != object_->end() && !found->is_null();
}

bool Config::names(const std::string& key) const { return object_->contains(key); }

bool Config::is_number(const std::string& key) const { return has(key) && value(key).is_number(); }

bool Config::is_one_of(const std::string& key, const std::string& json_list) const {
  const Json known = Json::parse(json_list);
  return has(key) && std::find(known.begin(), known.end(), value(key)) != known.end();
}

Config Config::with_defaults(const std::string& defaults) const {
  auto merged = std::make_shared<Json>(Json::parse(defaults));
  merged->update(*object_);
  return {merged, location_};
}

Config Config::with_object(const std::string& key, const Config& value) const {
  auto merged = std::make_shared<Json>(*object_);
  (*merged)[key] = *value.object_;
  return {merged, location_};
}

Config Config::inheriting(const Config& outer, const std::vector<std::string>& keys) const {
  auto merged = std::make_shared<Json>(*object_);
  for (const std::string& key : keys) {
    if (!has(key) && outer.has(key)) (*merged)[key] = outer.value(key);
  }
  return {merged, location_};
}

size_t Config::index(const std::string& key, size_t fallback) const {
  if (!has(key)) return fallback;
  return number(key) == 0 ? 0 : count(key);
}

const Json& Config::value(const std::string& key) const {
  if (!has(key)) fail(location_, key, " is missing");
  return object_->at(key);
}

size_t Config::count(const std::string& key, std::optional<size_t> fallback, size_t largest) const {
  if (fallback && !has(key)) return *fallback;
  const double real = number(key);
  if (real < 1 || real > static_cast<double>(largest) || real != std::floor(real)) {
    refuse(key, concat("not a whole number from 1 to ", largest));
  }
  return static_cast<size_t>(real);
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!value(key).is_number()) refuse(key, "not a number");
  return value(key).get<double>();
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const double real = number(key, fallback);
  if (has(key) && real <= 0) refuse(key, "not above 0");
  return real;
}

bool Config::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!value(key).is_boolean()) refuse(key, "not true or false");
  return value(key).get<bool>();
}

std::string Config::text(const std::string& key, const std::optional<std::string>& fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!value(key).is_string()) refuse(key, "not a string");
  return value(key).get<std::string>();
}

std::string Config::choice(const std::string& key, const std::vector<std::string>& known) const {
  std::string chosen = text(key, known.front());
  if (std::find(known.begin(), known.end(), chosen) == known.end()) refuse(key);
  return chosen;
}

template <class T, class Check>
std::vector<T> Config::list(const std::string& key, const Check& check, const std::string& kind) const {
  if (!has(key)) return {};
  // Lists of numbers have an item for each layer or dimension, and some are read again for every layer.
  constexpr size_t most_numbers = 4096;
  if (std::is_arithmetic_v<T> && value(key).size() > most_numbers)
    fail(location_, key, " has more than the limit of ", most_numbers, " items");
  const Json items = value(key).is_array() ? value(key) : Json::array({value(key)});
  if (!std::all_of(items.begin(), items.end(), check)) refuse(key, "not a list of " + kind);
  return items.get<std::vector<T>>();
}

std::vector<double> Config::numbers(const std::string& key) const {
  return list<double>(key, std::mem_fn(&Json::is_number), "numbers");
}

std::vector<size_t> Config::indices(const std::string& key) const {
  const auto is_index = [](const Json& item) { return item.is_number_unsigned() && item <= largest_count; };
  return list<size_t>(key, is_index, "whole numbers");
}

std::vector<std::string> Config::texts(const std::string& key) const {
  return list<std::string>(key, std::mem_fn(&Json::is_string), "strings");
}

Config Config::object(const std::string& key) const {
  const std::string location = location_ + key + ".";
  if (!has(key)) return {std::make_shared<Json>(Json::object()), location};
  if (!value(key).is_object()) refuse(key, "not an object");
  return {{object_, &value(key)}, location};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

void Config::require_default(const std::string& key, const std::string& harmless) const {
  if (has(key) && value(key) != Json::parse(harmless)) refuse(key);
}

void Config::refuse(const std::string& key, const std::string& reason) const {
  fail(location_, key, " is ", excerpt(value(key)), ", ", reason);
}

}  // namespace noria
