#pragma once

#include <map>
#include <string>

#include "checkpoint/catalogue.h"
#include "model/architecture.h"

namespace noria {

// What transformers calls the text half of most multimodal models.
constexpr const char* multimodal_root = "model.language_model.";

// A checkpoint's tensor names, without ".weight" or ".bias". They start as Llama's; an empty one is absent.
struct Names {
  std::string root = "model.";
  std::string embedding = "embed_tokens";
  std::string layers = "layers.";
  std::string final_norm = "norm";
  std::string head = "lm_head";  // It is not under the root.

  // These lie under each layer.
  std::string mixer_norm = "input_layernorm";
  std::string after_mixer{};
  std::string mlp_norm = "post_attention_layernorm";
  std::string after_mlp{};
  std::string attention = "self_attn.";
  std::string mlp = "mlp.";

  // These lie under the attention.
  std::string qkv{};  // In place of q_proj, k_proj and v_proj.
  std::string attention_output = "o_proj";

  // These lie under the MLP, and the last four under each expert too.
  std::string router = "gate";
  std::string shared = "shared_experts.";
  std::string gate_up{};  // In place of the next two.
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
  std::string shared_suffix{};

  // The names that all families share, where the file has others.
  std::map<std::string, std::string> respelled{};
  std::string operator()(const std::string& usual) const {
    return respelled.contains(usual) ? respelled.at(usual) : usual;
  }
};

// GGUF names a tensor by its role, whatever the family's `own` name for it.
Names gguf_names(const Names& own, const Catalogue& catalogue);

// The way back, for a linear map in a layer. None if the family's own checkpoints arrange it otherwise.
std::optional<std::string> own_path(const std::string& stored_path, const Names& stored, const Names& own);

// The config's keys that some families spell in their own way.
struct Keys {
  std::string hidden = "hidden_size";
  std::string layers = "num_hidden_layers";
  std::string vocabulary = "vocab_size";
  std::string epsilon = "rms_norm_eps";
  std::string activation = "hidden_act";
  std::string context = "max_position_embeddings";
  std::string heads = "num_attention_heads";
  std::string kv_heads = "num_key_value_heads";
  std::string head_size = "head_dim";
};

// What a family uses to describe a checkpoint: it sets the names and keys, calls `begin`, and adds the parts
// of each layer. Linear maps must be added in the order in which a pass uses them.
class Builder {
 public:
  static constexpr size_t most_layers = 1024;
  static constexpr size_t largest_width = size_t{1} << 20;

  // A `context` of 0 means the model's usual one.
  Builder(Config config, Catalogue& catalogue, size_t context);

  // Gives the keys that the config leaves out their values from a JSON object. Earlier calls win.
  void set_defaults(const std::string& defaults) { config = config.with_defaults(defaults); }

  bool is_gguf() const { return catalogue.stock.is_gguf(); }

  // Reads what all families have, and claims the token embedding. For a GGUF, it first replaces the names,
  // the keys and the layout.
  void begin();

  // Makes each layer, with its norms, and calls `add_parts` for it.
  void for_each_layer(const std::function<void(size_t index)>& add_parts);

  // Adds the final norm and the head: a stored one if there is one, else the embedding if they are tied.
  void finish();

  size_t width(const std::string& key, std::optional<size_t> fallback = {}) const {
    return config.count(key, fallback, largest_width);
  }

  size_t layer_count() const { return config.count(keys.layers, {}, most_layers); }

  // Whether layer_types gives the current layer this type rather than "full_attention".
  bool layer_is(const std::string& type, bool fallback);

  void set_context(size_t usual, size_t longest);

  // The first one also sets the context.
  size_t add_rope(const RopeSettings& settings, size_t head_size);

  Layer& layer() { return model.layers.back(); }

  // The full name of something in the current layer.
  std::string in_layer(const std::string& name) const { return layer_prefix(model.layers.size() - 1) + name; }
  std::string layer_prefix(size_t index) const { return concat(names.root, names.layers, index, "."); }

  // These take full names.
  Linear linear(const std::string& name, size_t outputs, size_t inputs, bool bias = false,
                Catalogue::Role role = Catalogue::Role::ordinary, bool routed = false);
  std::optional<LowRank> low_rank(const std::string& name, size_t outputs, size_t inputs,
                                  bool is_router = false, bool routed = false);
  Linear add_matrix(Weight matrix, bool routed = false);
  WeightId vector(const std::string& tensor, const Shape& shape,
                  std::function<Vector::Values(Vector::Values)> make = {});
  WeightId add_vector(Vector vector);
  Norm norm(const std::string& name, size_t size);

  Config config;
  Catalogue& catalogue;
  Architecture model;
  Adapter* adapter = nullptr;
  std::string adapter_root;  // What transformers calls the root, if not what the checkpoint does.

  Names names;
  Keys keys;
  NormKind norm_kind = NormKind::rms;
  float epsilon = 0;
  bool norms_add_one = false;
  Layout layout = Layout::output_major;  // Of the layers' matrices.
  bool head_bias = false;
  bool has_partial_rope = false;  // RoPE may turn only part of each head.

 private:
  Names own_names_;
  bool is_transposed_ = false;
  size_t wanted_context_;
  bool knows_layer_types_ = false;
};

}  // namespace noria
