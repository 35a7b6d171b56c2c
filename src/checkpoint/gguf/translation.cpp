#include "checkpoint/gguf/translation.h"

#include <cmath>

namespace noria {

Translation::Translation(const GgufHeader& header, Stock& stock, const std::string& architecture)
    : stock(stock), values_(header.values), settings_(header.settings()), prefix_(architecture + ".") {}

size_t Translation::count(const std::string& key, std::optional<size_t> fallback) {
  return settings_.count(use(key), fallback);
}

double Translation::positive(const std::string& key, std::optional<double> fallback) {
  return settings_.positive(use(key), fallback);
}

Json Translation::count_or_null(const std::string& key) {
  return index(key, 0) > 0 ? Json(count(key)) : Json();
}

Json Translation::by_layer(const std::string& key, const Json& yes, const Json& no) {
  if (!has(key) || settings_.is_number(prefix_ + key)) return nullptr;
  const Json& flags = values_[use(key)];
  if (!flags.is_array() || flags.size() < layers)
    settings_.refuse(prefix_ + key, concat("not a list of ", layers));
  Json list = Json::array();
  for (size_t layer = 0; layer < layers; ++layer)
    list.push_back(flags[layer] == (flags[layer].is_boolean() ? Json(false) : Json(0)) ? no : yes);
  return list;
}

void Translation::require(const std::string& key, const Json& value) {
  settings_.require_default(use(key), value.dump());
}

void Translation::read_sizes() {
  constexpr size_t most_blocks = 2048;
  const size_t blocks = settings_.count(use("block_count"), {}, most_blocks);
  const size_t drafts = index("nextn_predict_layers", 0);
  if (drafts >= blocks) settings_.refuse(use("nextn_predict_layers"), "which leaves no layers");
  layers = blocks - drafts;
  for (size_t draft = layers; draft < blocks; ++draft) stock.skip_all_under(concat("blk.", draft, "."));

  const StoredTensor* embedding = stock.find("token_embd.weight");
  if (embedding == nullptr) fail(stock.name(), " lacks the tensor token_embd.weight");
  const size_t hidden = count("embedding_length");
  const size_t heads = count("attention.head_count");
  head_size = count("attention.key_length", std::max(hidden / heads, size_t{1}));
  const double plain_epsilon = positive("attention.layer_norm_epsilon", 0);
  config = {
      {"num_hidden_layers", layers},
      {"vocab_size", embedding->shape.front()},
      {"hidden_size", hidden},
      {"intermediate_size", count_or_null("feed_forward_length")},
      {"num_attention_heads", heads},
      {"num_key_value_heads", count("attention.head_count_kv", heads)},
      {"head_dim", head_size},
      {"max_position_embeddings", count("context_length")},
      {"rms_norm_eps", positive("attention.layer_norm_rms_epsilon",
                                plain_epsilon > 0 ? std::optional(plain_epsilon) : std::nullopt)},
      {"tie_word_embeddings", stock.find("output.weight") == nullptr},
      {"sliding_window", nullptr},
  };
  ignore("vocab_size");  // The embedding is padded past it, or cut short of it, in some files.
}

// A plan may have only the header, and its sizes do not depend on these values.
Json Translation::take_factors(const std::string& name) {
  const size_t size = turned_size / 2;
  const StoredTensor tensor = stock.take(name + ".weight", {size}, {"F32"});
  if (!tensor.file) fail(stock.name(), " lacks the tensor ", name, ".weight");
  std::vector<float> factors(size, 1);
  if (tensor.offset + tensor.bytes <= tensor.file->size())
    tensor.file->read(tensor.offset, tensor.bytes, factors.data());
  if (!std::all_of(factors.begin(), factors.end(),
                   [](float factor) { return std::isnormal(factor) && factor > 0; }))
    fail(tensor.file->name(), ": tensor ", name, ".weight has a value that is not a number above 0");
  return factors;
}

void Translation::read_rope() {
  turned_size = settings_.count(use("rope.dimension_count"), head_size, head_size);
  config["rope_theta"] = positive("rope.freq_base", 10000);
  // The half survives the rounding down of the product.
  config["partial_rotary_factor"] =
      turned_size == head_size ? 1
                               : (static_cast<double>(turned_size) + 0.5) / static_cast<double>(head_size);
  config["original_max_position_embeddings"] =
      count("rope.scaling.original_context_length", count("context_length"));
  ignore("rope.scaling.finetuned");

  Json& scaling = config["rope_scaling"] = {{"rope_type", "default"}};
  scaling["original_max_position_embeddings"] = config["original_max_position_embeddings"];
  const std::string kind = settings_.choice(use("rope.scaling.type"), {"linear", "none", "yarn", "longrope"});
  const double factor = number("rope.scaling.factor", number("rope.scale_linear", 0));
  if (stock.find("rope_freqs.weight") != nullptr) scaling["gguf_divisors"] = take_factors("rope_freqs");
  if (kind == "longrope" || stock.find("rope_factors_long.weight") != nullptr) {
    scaling.update({{"rope_type", "longrope"},
                    {"long_factor", take_factors("rope_factors_long")},
                    {"short_factor", take_factors("rope_factors_short")},
                    {"attention_factor", positive("rope.scaling.attn_factor", 1)}});
    require("rope.scaling.factor", 1);
    return;
  }
  require("rope.scaling.attn_factor", 1);
  if (kind == "none" || factor == 0) return;
  scaling.update({{"rope_type", kind}, {"factor", factor}});
  if (kind != "yarn") return;
  require("rope.scaling.yarn_ext_factor", 1);
  scaling["beta_fast"] = positive("rope.scaling.yarn_beta_fast", 32);
  scaling["beta_slow"] = positive("rope.scaling.yarn_beta_slow", 1);
  scaling["truncate"] = flag("rope.scaling.yarn_truncate", true);
  // The converter also puts a config's attn_factor here, which is below 1 and which transformers does not
  // use.
  if (const double gain = positive("rope.scaling.yarn_attn_factor", 0); gain >= 1)
    scaling["attention_factor"] = gain;
}

void Translation::refuse_the_rest() {
  const Json harmless{
      {"attention.causal", true},
      {"attention.value_length", head_size},
      {"attention.sliding_window", 0},
      {"attention.scale", 0},
      {"attention.temperature_scale", 0},
      {"rope.freq_base_swa", config["rope_theta"]},
      {"rope.scaling.yarn_log_multiplier", 0},
      {"pooling_type", 0},
      {"expert_count", 0},
      {"expert_used_count", 0},
      {"expert_shared_feed_forward_length", 0},
      {"tensor_data_layout", "Meta AI original pth"},
  };
  for (const std::string& key : settings_.keys()) {
    // These mark weights that were rotated before they were quantised.
    if (key.starts_with("prism.hadamard.")) settings_.refuse(key);
    if (!key.starts_with(prefix_) || used_.contains(key)) continue;
    settings_.require_default(key, harmless.value(key.substr(prefix_.size()), Json()).dump());
  }
}

}  // namespace noria
