#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/fail.h"

namespace noria {

// An object in one of a checkpoint's JSON files. Null counts as absent. A value of the wrong type or out of
// range, or an absent one with no fallback, throws an Error that names the file and the key.
class Config {
 public:
  static constexpr size_t largest_count = size_t{1} << 24;

  static Config read(const std::filesystem::path& path);
  static Config parse(const std::string& text, const std::string& source);

  // The name of its file, without the folder.
  std::string file() const;

  // All of it, as JSON.
  std::string dump() const;

  bool has(const std::string& key) const;

  // Whether the key is there, even as null.
  bool names(const std::string& key) const;
  bool is_number(const std::string& key) const;
  bool is_one_of(const std::string& key, const std::string& json_list) const;

  // A copy in which keys that are not there take their values from a JSON object, or from another config.
  Config with_defaults(const std::string& defaults) const;
  Config with_object(const std::string& key, const Config& value) const;
  Config inheriting(const Config& outer, const std::vector<std::string>& keys) const;

  // From 0.
  size_t index(const std::string& key, size_t fallback) const;

  // From 1 to `largest`.
  size_t count(const std::string& key, std::optional<size_t> fallback = {},
               size_t largest = largest_count) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;

  // One of the given texts, and the first of them if absent.
  std::string choice(const std::string& key, const std::vector<std::string>& known) const;

  // Empty if absent. A single value counts as a list of one.
  std::vector<double> numbers(const std::string& key) const;
  std::vector<size_t> indices(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;

  // Empty if absent.
  Config object(const std::string& key) const;
  std::vector<std::string> keys() const;

  // Refuses a setting that Noria lacks, unless it is absent or has the harmless value, given as JSON.
  void require_default(const std::string& key, const std::string& harmless = "null") const;

  // Throws, for example, `config.json: hidden_act is "mish", which Noria does not implement`.
  [[noreturn]] void refuse(const std::string& key, const std::string& reason = not_implemented) const;

 private:
  static constexpr const char* not_implemented = "which Noria does not implement";

  Config(std::shared_ptr<const nlohmann::json> object, std::string location);
  const nlohmann::json& value(const std::string& key) const;
  template <class T, class Check>
  std::vector<T> list(const std::string& key, const Check& check, const std::string& kind) const;

  std::shared_ptr<const nlohmann::json> object_;
  std::string location_;
};

}  // namespace noria
