#include <cmath>

#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// The first Qwen. Past the length that it was trained on, it stretches RoPE and enlarges its queries.
void describe_qwen(Builder& builder) {
  builder.set_defaults(R"({"kv_channels": 128, "seq_length": 8192, "max_position_embeddings": 8192})");
  const Config& config = builder.config;
  config.require_default("no_bias", "true");
  config.require_default("use_cache_quantization", "false");
  builder.keys = {.epsilon = "layer_norm_epsilon", .head_size = "kv_channels"};
  builder.names = {.root = "transformer.",
                   .embedding = "wte",
                   .layers = "h.",
                   .final_norm = "ln_f",
                   .mixer_norm = "ln_1",
                   .mlp_norm = "ln_2",
                   .attention = "attn.",
                   .qkv = "c_attn",
                   .attention_output = "c_proj",
                   .gate = "w2",
                   .up = "w1",
                   .down = "c_proj"};
  builder.has_partial_rope = true;
  builder.begin();
  builder.catalogue.stock.skip("transformer.rotary_emb.inv_freq");

  const size_t trained = config.count("seq_length");
  builder.set_context(trained, std::max(trained, config.count("max_position_embeddings")));
  AttentionPlan attention(builder);
  attention.qkv_bias = true;
  if (!config.flag("scale_attn_weights", true)) attention.shape.scale = 1;
  RopeSettings rope(config, trained);
  rope.base = config.positive("rotary_emb_base", 10000);
  rope.share = config.positive("rotary_pct", 1);
  if (config.flag("use_dynamic_ntk", true) && builder.model.context > trained) {
    const double width = std::floor(rope.share * static_cast<double>(attention.shape.head_size));
    const double doublings =
        std::ceil(std::log2(static_cast<double>(builder.model.context) / static_cast<double>(trained)));
    rope.base *= std::pow(std::exp2(doublings + 1) - 1, width / (width - 2));
  }
  attention.use_rope(builder, rope);
  builder.model.query_scale = [=](size_t position) {
    return position < trained ? 1 : static_cast<float>(std::log(position + 1) / std::log(trained));
  };

  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention).scales_queries = config.flag("use_logn_attn", true);
    add_mlp(builder, divide_up(builder.width("intermediate_size"), 2));
  });
  builder.finish();
}

}  // namespace noria
