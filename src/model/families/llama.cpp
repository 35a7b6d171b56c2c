#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// Llama 2 to 3.3, and models of the same build, such as Yi and SmolLM2.
void describe_llama(Builder& builder) {
  builder.set_defaults(R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "vocab_size": 32000, "max_position_embeddings": 2048})");
  const Config& config = builder.config;
  config.require_default("rope_interleaved", "false");
  config.require_default("sliding_window");
  builder.begin();
  AttentionPlan attention = AttentionPlan::with_rope(builder);
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention);
    add_mlp(builder, builder.width("intermediate_size"), config.flag("mlp_bias", false));
  });
  builder.finish();
}

}  // namespace noria
