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

  bool has(const std::string& key) const;

  // From 1 to `largest`.
  size_t count(const std::string& key, std::optional<size_t> fallback = {},
               size_t largest = largest_count) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;

  // Empty if absent. A single value counts as a list of one.
  std::vector<double> numbers(const std::string& key) const;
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
