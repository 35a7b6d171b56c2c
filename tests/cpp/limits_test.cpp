// The limits of docs/limits.md. Those of pickles and of a GGUF's fields are tested from Python.

#include <ctime>

#include "base/fail.h"
#include "noria/engine.h"
#include "sample_models.h"

namespace noria::testing {
namespace {

namespace fs = std::filesystem;

std::string list_of(size_t count, const std::string& item) {
  std::string text = "[" + item;
  for (size_t i = 1; i < count; ++i) text.append(",").append(item);
  return text + "]";
}

class Limits : public ::testing::Test {
 protected:
  Limits() { llama.write(folder); }

  std::string refusal(const fs::path& name = "") const {
    return error_of([&] { make_plan(folder.path() / name, options); });
  }

  // Of a plan without weights. Later members of the config take the place of earlier ones.
  std::string refusal_of(const std::string& members) const {
    const std::string usual = llama.settings.dump();
    fs::remove(folder.path() / "model.safetensors");
    folder.write("config.json", concat(usual.substr(0, usual.size() - 1), ",", members, "}"));
    return refusal();
  }

  void write_header(const std::string& text, size_t length) const {
    Image image;
    image.number(length, 8);
    folder.write("model.safetensors", image.bytes + text);
  }

  TemporaryFolder folder;
  SampleModel llama = SampleModel::of("{}");
  Options options{.memory = 4 * GiB, .threads = 1, .device = "cpu"};
};

TEST_F(Limits, OfAModelsShape) {
  const std::string mixture = R"("model_type": "mixtral", )";
  for (const auto& [members, phrase] : std::initializer_list<std::pair<std::string, const char*>>{
           {R"("num_hidden_layers": 1025)", "to 1024"},
           {R"("hidden_size": 1048577)", "to 1048576"},
           {R"("head_dim": 514)", "to 512"},
           {R"("vocab_size": 16777217)", "to 16777216"},
           {R"("max_position_embeddings": 16777217)", "to 16777216"},
           {mixture + R"("num_experts": 4097)", "to 4096"},
           {mixture + R"("num_experts": 64, "num_experts_per_tok": 33)", "to 32"},
       })
    EXPECT_TRUE(mentions(refusal_of(members), phrase));
}

TEST_F(Limits, OfAConfig) {
  const auto nested = [](size_t depth) {
    return R"("a":)" + std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_TRUE(mentions(refusal_of(nested(31)), "no error"));
  EXPECT_TRUE(mentions(refusal_of(nested(32)), "limit of 32 levels"));
  EXPECT_TRUE(mentions(refusal_of(R"("a":)" + list_of(1 << 18, "[]")), "limit of 524288 values"));
  EXPECT_TRUE(mentions(refusal_of(R"("eos_token_id":)" + list_of(4096, "1")), "no error"));
  EXPECT_TRUE(mentions(refusal_of(R"("eos_token_id":)" + list_of(4097, "1")), "limit of 4096 items"));
  fs::resize_file(folder.path() / "config.json", 32 * MiB + 1);
  EXPECT_TRUE(mentions(refusal(), "limit of 32"));
}

TEST_F(Limits, OfTheSizeOfAHeader) {
  write_header("{}", 32 * MiB + 1);
  EXPECT_TRUE(mentions(refusal(), "limit of 32"));
  fs::remove(folder.path() / "model.safetensors");
  fs::resize_file(folder.write("model.safetensors.index.json", "{}"), 32 * MiB + 1);
  EXPECT_TRUE(mentions(refusal(), "limit of 32"));
}

TEST_F(Limits, OfShards) {
  fs::remove(folder.path() / "model.safetensors");
  Json index;
  for (size_t i = 0; i <= 4096; ++i) index["weight_map"][std::to_string(i)] = std::to_string(i);
  folder.write("model.safetensors.index.json", index.dump());
  EXPECT_TRUE(mentions(refusal(), "more than 4096 files"));
}

// These take too long under a sanitizer or an emulator.
class Large : public Limits {
 protected:
  // `--gtest_output=json` gives the times.
  size_t parameters_in(const fs::path& path, const std::string& label) const {
    const std::clock_t start = std::clock();
    const size_t parameters = Engine(path, options).plan().parameters;
    RecordProperty(label, concat(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, " CPU s"));
    return parameters;
  }
};

TEST_F(Large, AnEntryOfAHeaderHasALimit) {
  const std::string text = concat(R"({"__metadata__":)", list_of((1 << 18) + 1, "0"), "}");
  write_header(text, text.size());
  EXPECT_TRUE(mentions(refusal(), "limit of 262144 values"));
}

TEST_F(Large, AHundredThousandTensorsOpen) {
  for (const size_t layers : {1, 10}) {
    const SampleModel model = SampleModel::of(concat(R"({"model_type": "mixtral", "num_experts": 3334,
        "hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": )",
                                                     layers, "}"));
    ASSERT_GT(model.tensors.size(), 10000 * layers);
    model.write(folder);
    const size_t parameters = parameters_in(folder.path(), concat("safetensors ", layers));
    fs::remove(folder.path() / "model.safetensors");
    for (const auto& [name, write] :
         {std::pair("zip ", &torch_archive), std::pair("legacy ", &torch_legacy_file)}) {
      folder.write("pytorch_model.bin", write(model.tensors, state_dict_pickle(model.tensors)).bytes);
      EXPECT_EQ(parameters_in(folder.path(), concat(name, layers)), parameters);
    }
  }
}

// A GGUF has one tensor for all of a layer's experts, so only a draft layer can hold so many.
TEST_F(Large, AHundredThousandTensorsOpenInAGguf) {
  auto [settings, tensors] =
      SampleModel::of_gguf("llama", R"({"block_count": 3, "nextn_predict_layers": 1})");
  const size_t parameters = parameters_in(folder.write("m", gguf_file(settings, tensors).bytes), "few");
  for (const size_t count : {10000, 100000}) {
    while (tensors.size() < count) tensors.push_back({concat("blk.2.", tensors.size()), "F32", {1}, "1234"});
    EXPECT_EQ(parameters_in(folder.write("m", gguf_file(settings, tensors).bytes), concat(count)),
              parameters);
  }
}

}  // namespace
}  // namespace noria::testing
