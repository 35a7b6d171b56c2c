#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

void describe(Builder& builder, bool groups_heads) {
  builder.set_defaults(R"({"max_position_embeddings": 2048})");
  const Config& config = builder.config;
  builder.begin();
  // Its dynamic kind changes nothing within the context.
  const Config rotary = config.object("rotary");
  rotary.choice("type", {"origin", "dynamic"});
  rotary.require_default("scaling_factor", "1");
  RopeSettings rope(config, config.count(builder.keys.context));
  rope.base = rotary.positive("base", rope.base);
  AttentionPlan attention(builder);
  attention.use_rope(builder, rope);
  attention.qkv_bias = attention.output_bias = config.flag("bias", true);
  const size_t size = attention.shape.head_size;
  builder.for_each_layer([&](size_t) {
    Linear& qkv = add_attention(builder, attention).qkv.front();
    if (groups_heads) qkv.interleaved = {attention.shape.heads / attention.shape.kv_heads * size, size, size};
    add_mlp(builder, builder.width("intermediate_size"));
  });
  builder.finish();
}

}  // namespace

void describe_internlm(Builder& builder) { describe(builder, false); }

// Its fused projection keeps each KV head's queries, key and value together, except in a GGUF.
void describe_internlm2(Builder& builder) {
  builder.names = {.embedding = "tok_embeddings",
                   .head = "output",
                   .mixer_norm = "attention_norm",
                   .mlp_norm = "ffn_norm",
                   .attention = "attention.",
                   .mlp = "feed_forward.",
                   .qkv = "wqkv",
                   .attention_output = "wo",
                   .gate = "w1",
                   .up = "w3",
                   .down = "w2"};
  describe(builder, !builder.is_gguf());
}

}  // namespace noria
