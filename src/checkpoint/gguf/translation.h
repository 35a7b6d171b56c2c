#pragma once

#include <set>

#include "checkpoint/gguf/header.h"
#include "checkpoint/stock.h"

namespace noria {

// The config.json that a GGUF's settings stand for. It takes the tensors that are settings or that play no
// part. Refuses an architecture that no family runs, and any of its keys that is not understood.
Json translate_gguf(const GgufHeader& header, Stock& stock);

// The state of that work. Keys are given without the architecture's prefix, and reading one accounts for it.
class Translation {
 public:
  Translation(const GgufHeader& header, Stock& stock, const std::string& architecture);

  bool has(const std::string& key) const { return settings_.has(prefix_ + key); }
  size_t count(const std::string& key, std::optional<size_t> fallback = {});
  size_t index(const std::string& key, size_t fallback) { return settings_.index(use(key), fallback); }
  double number(const std::string& key, double fallback) { return settings_.number(use(key), fallback); }
  double positive(const std::string& key, std::optional<double> fallback = {});
  bool flag(const std::string& key, bool fallback) { return settings_.flag(use(key), fallback); }
  void ignore(const std::string& key) { use(key); }

  // Null for 0, as for an absent key.
  Json count_or_null(const std::string& key);

  // A list of flags, as `yes` or `no` for each layer. Null if the key is absent or a single number.
  Json by_layer(const std::string& key, const Json& yes, const Json& no);

  // Refuses the key unless it is absent or has this value.
  void require(const std::string& key, const Json& value);

  // What all architectures have.
  void read_sizes();
  void read_rope();

  void refuse_the_rest();

  Stock& stock;
  Json config = Json::object();
  size_t layers = 0;
  size_t head_size = 0;
  size_t turned_size = 0;

 private:
  std::string use(const std::string& key) { return *used_.insert(prefix_ + key).first; }
  Json take_factors(const std::string& name);

  const Json& values_;
  Config settings_;
  std::string prefix_;
  std::set<std::string> used_;
};

}  // namespace noria
