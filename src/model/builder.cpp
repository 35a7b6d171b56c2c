#include "model/builder.h"

#include <cmath>
#include <map>

namespace noria {

void Builder::set_activation(const std::string& key, const std::string& fallback) {
  const std::map<std::string, Activation> known{
      {"silu", Activation::silu},           {"swish", Activation::silu},
      {"gelu", Activation::gelu},           {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh}, {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"relu", Activation::relu},
  };
  const auto found = known.find(config.text(key, fallback));
  if (found == known.end()) config.refuse(key);
  model.activation = found->second;
}

void Builder::set_context(size_t usual, size_t longest) {
  if (wanted_context_ > longest) {
    fail("a context of ", wanted_context_, " tokens is past this model's limit of ", longest);
  }
  model.context = wanted_context_ > 0 ? wanted_context_ : usual;
}

void Builder::set_rope(size_t head_size, size_t trained_context) {
  if (head_size % 2 != 0)
    fail("config.json gives a head size of ", head_size, ", but RoPE needs an even one");
  const RopeSettings settings(config, trained_context);
  set_context(settings.usual_context(), settings.longest_context());
  model.rope = settings.build(head_size, model.context);
}

AttentionShape Builder::attention(size_t heads, size_t kv_heads, size_t head_size) const {
  if (heads % kv_heads != 0) {
    fail("config.json gives ", heads, " heads, which is not a multiple of its ", kv_heads, " KV heads");
  }
  if (head_size == 0 || head_size > AttentionShape::largest_head) {
    fail("config.json gives a head size of ", head_size, ", outside 1 to ", AttentionShape::largest_head);
  }
  // F16 is finer, but a model trained in BF16 may need BF16's range.
  const Format stored = model.token_embedding.format;
  const Format kv_format = stored == Format::of<Bf16>() ? stored : Format::of<F16>();
  return {heads, kv_heads, head_size, 1 / std::sqrt(static_cast<float>(head_size)), kv_format};
}

Linear Builder::linear(const std::string& name, size_t outputs, size_t inputs, bool bias, Layout layout) {
  model.matrices.push_back(catalogue.matrix(name + ".weight", outputs, inputs, layout));
  Linear result{model.matrices.size() - 1, {}};
  if (bias) result.bias = add_vector(name + ".bias", outputs);
  return result;
}

Norm Builder::norm(const std::string& name) {
  Norm result{add_vector(name + ".weight", model.hidden), {}};
  if (model.norm_kind == NormKind::layer) result.bias = add_vector(name + ".bias", model.hidden);
  return result;
}

void Builder::set_head(const std::string& name, bool tied_by_default) {
  model.tied = config.flag("tie_word_embeddings", tied_by_default);
  model.head = model.matrices.size();
  if (model.tied && !catalogue.has(name + ".weight")) {
    model.matrices.push_back(model.token_embedding);
  } else {
    linear(name, model.vocabulary, model.hidden, false);
  }
}

WeightId Builder::add_vector(const std::string& name, size_t size) {
  model.vectors.push_back(catalogue.vector(name, size));
  return model.vectors.size() - 1;
}

}  // namespace noria
