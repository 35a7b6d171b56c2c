#include "model/builder.h"

#include <map>

namespace noria {
namespace {

Activation read_activation(const Config& config, const std::string& key) {
  using enum Activation::Kind;
  const std::map<std::string, Activation::Kind> known{
      {"silu", silu},          {"swish", silu},          {"gelu", gelu},
      {"gelu_new", gelu_tanh}, {"gelu_fast", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
      {"relu", relu},
  };
  const auto found = known.find(config.text(key, "silu"));
  if (found == known.end()) config.refuse(key);
  return {found->second};
}

}  // namespace

Builder::Builder(Config config, Catalogue& catalogue, size_t context)
    : config(std::move(config)), catalogue(catalogue), wanted_context_(context) {
  // The text half of a multimodal model has had several names.
  for (const char* root : {"language_model.model.", multimodal_root}) {
    if (catalogue.has(root + names.embedding + ".weight")) names.root = root;
  }
  if (names.root.starts_with("language_model.") && !catalogue.has(names.head + ".weight"))
    names.head = "language_model." + names.head;
}

void Builder::begin() {
  own_names_ = names;
  is_transposed_ = layout == Layout::input_major;
  if (is_gguf()) {
    names = gguf_names(names, catalogue);
    keys = {};
    layout = Layout::output_major;
    norms_add_one = false;  // The stored scales include it.
  }
  model.hidden = width(keys.hidden);
  model.vocabulary = config.count(keys.vocabulary);
  model.activation = read_activation(config, keys.activation);
  epsilon = static_cast<float>(config.positive(keys.epsilon, 1e-6));
  model.token_embedding = catalogue.matrix(names.root + names.embedding + ".weight", model.vocabulary,
                                           model.hidden, Catalogue::Role::table);
}

void Builder::for_each_layer(const std::function<void(size_t)>& add_parts) {
  const auto named_norm = [&](const std::string& name) {
    return name.empty() ? std::nullopt : std::optional(norm(in_layer(name), model.hidden));
  };
  for (size_t index = 0; index < layer_count(); ++index) {
    model.layers.emplace_back().first_matrix = model.matrices.dense.size();
    layer().mixer_norm = norm(in_layer(names.mixer_norm), model.hidden);
    layer().after_mixer = named_norm(names.after_mixer);
    layer().mlp_norm = named_norm(names.mlp_norm);
    layer().after_mlp = named_norm(names.after_mlp);
    catalogue.stock.skip(in_layer(names.attention + "rotary_emb.inv_freq"));
    add_parts(index);
    if (!knows_layer_types_) layer_is("full_attention", true);
    knows_layer_types_ = false;
  }
}

void Builder::finish() {
  model.final_norm = norm(names.root + names.final_norm, model.hidden);
  model.tied = config.flag("tie_word_embeddings", false);
  const std::string name = names.head + ".weight";
  model.head =
      add_matrix(model.tied && !catalogue.has(name)
                     ? model.token_embedding
                     : catalogue.matrix(name, model.vocabulary, model.hidden, Catalogue::Role::table));
  if (head_bias) model.head.bias = vector(names.head + ".bias", {model.vocabulary});
}

bool Builder::layer_is(const std::string& type, bool fallback) {
  const std::string key = "layer_types";
  knows_layer_types_ = true;
  if (!config.has(key)) return fallback;
  const std::vector<std::string> types = config.texts(key);
  if (types.size() != layer_count()) config.refuse(key, concat("not a list of ", layer_count()));
  const std::string& own = types[model.layers.size() - 1];
  if (own != type && own != "full_attention")
    config.refuse(key, concat("and Noria does not implement ", own.substr(0, 40), " for this family"));
  return own == type;
}

void Builder::set_context(size_t usual, size_t longest) {
  if (wanted_context_ > longest) {
    fail("a context of ", wanted_context_, " tokens is past this model's limit of ", longest);
  }
  model.context = wanted_context_ > 0 ? wanted_context_ : usual;
}

size_t Builder::add_rope(const RopeSettings& settings, size_t head_size) {
  if (settings.share != 1 && !has_partial_rope)
    fail(config.file(), " gives a partial_rotary_factor of ", settings.share,
         ", which Noria does not implement for this family");
  if (model.context == 0) set_context(settings.usual_context(), settings.longest_context());
  model.ropes.push_back(settings.build(head_size, model.context));
  return model.ropes.size() - 1;
}

Linear Builder::linear(const std::string& name, size_t outputs, size_t inputs, bool bias,
                       Catalogue::Role role, bool routed) {
  if (std::max(outputs, inputs) > Config::largest_count)
    fail(config.file(), " gives ", name, " more than the limit of ", Config::largest_count,
         " rows or columns");
  Linear result = add_matrix(catalogue.matrix(name + ".weight", outputs, inputs, role, layout), routed);
  // A GGUF has no settings for biases.
  bias = bias || (is_gguf() && catalogue.has(name + ".bias"));
  if (bias) result.bias = vector(name + ".bias", {outputs});
  if (!bias) catalogue.expect_no_bias(name + ".bias");
  result.low_rank = low_rank(name, outputs, inputs, role == Catalogue::Role::precise, routed);
  return result;
}

std::optional<LowRank> Builder::low_rank(const std::string& name, size_t outputs, size_t inputs,
                                         bool is_router, bool routed) {
  if (adapter == nullptr) return std::nullopt;
  const std::string stored_path = name.substr(in_layer("").size());
  const auto path = is_gguf() ? own_path(stored_path, names, own_names_) : stored_path;
  if (!path) return std::nullopt;
  const bool is_woven = config.object("rope_scaling").flag("gguf_permuted", false) &&
                        (stored_path == names("q_proj") || stored_path == names("k_proj"));
  const Module module{(adapter_root.empty() ? own_names_.root : adapter_root) + own_names_.layers,
                      model.layers.size() - 1,
                      *path,
                      inputs,
                      outputs,
                      is_router,
                      routed,
                      is_transposed_,
                      is_woven ? width(keys.head_size) : 0};
  const std::optional<Adapter::Part> part = adapter->part_for(module);
  if (!part) return std::nullopt;
  const auto down = [values = part->values](const Vector::Values&) { return values(Adapter::Factor::a); };
  const auto up = [values = part->values, module](const Vector::Values&) {
    return module.up_of(values(Adapter::Factor::b));
  };
  const LowRank result{add_vector({part->rank * inputs, {}, down}),
                       add_vector({part->rank * outputs, {}, up}), static_cast<uint32_t>(part->rank),
                       part->scale};
  model.adapted.push_back({module, result});
  return result;
}

Linear Builder::add_matrix(Weight matrix, bool routed) {
  std::vector<Weight>& matrices = routed ? model.matrices.experts : model.matrices.dense;
  if (matrices.size() == Tiling::most_tiles)
    fail(config.file(), " gives more than the limit of ", Tiling::most_tiles, " matrices");
  matrices.push_back(std::move(matrix));
  return {matrices.size() - 1, {}, routed};
}

WeightId Builder::vector(const std::string& tensor, const Shape& shape,
                         std::function<Vector::Values(Vector::Values)> make) {
  const Weight stored = catalogue.vector(tensor, shape);
  return add_vector({stored.columns, stored, std::move(make)});
}

WeightId Builder::add_vector(Vector vector) {
  model.vectors.push_back(std::move(vector));
  return model.vectors.size() - 1;
}

Norm Builder::norm(const std::string& name, size_t size) {
  const auto add_one = [](Vector::Values values) {
    for (float& value : values) value += 1;
    return values;
  };
  Norm result{norm_kind, epsilon, vector(name + ".weight", {size})};
  if (norms_add_one) model.vectors.back().make = add_one;
  if (norm_kind == NormKind::layer) result.bias = vector(name + ".bias", {size});
  return result;
}

}  // namespace noria
