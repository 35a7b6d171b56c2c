#include "support.h"

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "base/fail.h"

namespace noria::testing {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "noria-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make ", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name, const std::string& contents) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

std::vector<float> random_floats(size_t count, unsigned seed, float deviation) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> distribution(-1.7F * deviation, 1.7F * deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(generator);
  return values;
}

std::string encode(Format format, const std::vector<float>& values) {
  std::string bytes;
  format.visit([&]<class Stored>(Stored) {
    if constexpr (PlainFormat<Stored>) {
      for (const float value : values) {
        const auto stored = Stored::encode(value);
        bytes.append(reinterpret_cast<const char*>(&stored), sizeof stored);
      }
    }
  });
  return bytes;
}

std::vector<float> decode(Format format, const std::string& bytes) {
  std::vector<float> values(bytes.size() / format.row_bytes(1));
  WeightView::dense(format, Layout::output_major, 1, values.size(),
                    reinterpret_cast<const std::byte*>(bytes.data()))
      .decode_row(0, values.data());
  return values;
}

void write_tiny_llama(const TemporaryFolder& folder, Format format, size_t layers, size_t inner) {
  constexpr size_t hidden = 54;
  constexpr size_t head = 18;
  std::string header;
  std::string data;
  const auto add = [&](const std::string& name, size_t rows, size_t columns) {
    const size_t start = data.size();
    data += encode(format, random_floats(rows * columns, start,
                                         rows == 1 ? 1 : 1.1F / std::sqrt(static_cast<float>(columns))));
    header += concat(header.empty() ? "{\"" : ",\"", name, R"(.weight":{"dtype":")", format.name(),
                     R"(","shape":[)", rows == 1 ? "" : concat(rows, ","), columns, R"(],"data_offsets":[)",
                     start, ",", data.size(), "]}");
  };
  add("model.embed_tokens", tiny_vocabulary, hidden);
  add("model.norm", 1, hidden);
  for (size_t i = 0; i < layers; ++i) {
    const std::string layer = concat("model.layers.", i, ".");
    add(layer + "input_layernorm", 1, hidden);
    add(layer + "post_attention_layernorm", 1, hidden);
    add(layer + "self_attn.q_proj", 6 * head, hidden);
    add(layer + "self_attn.k_proj", 2 * head, hidden);
    add(layer + "self_attn.v_proj", 2 * head, hidden);
    add(layer + "self_attn.o_proj", hidden, 6 * head);
    add(layer + "mlp.gate_proj", inner, hidden);
    add(layer + "mlp.up_proj", inner, hidden);
    add(layer + "mlp.down_proj", hidden, inner);
  }
  header += header.size() % 2 == 0 ? "}" : "} ";  // So that every tensor starts at an odd offset.
  const uint64_t length = header.size();
  folder.write("model.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
  folder.write("config.json",
               concat(R"({"model_type":"llama","tie_word_embeddings":true,"num_attention_heads":6,)",
                      R"("num_key_value_heads":2,"max_position_embeddings":512,"head_dim":)", head,
                      R"(,"hidden_size":)", hidden, R"(,"intermediate_size":)", inner, R"(,"vocab_size":)",
                      tiny_vocabulary, R"(,"num_hidden_layers":)", layers, "}"));
}

}  // namespace noria::testing
