// Damaged files must run, or be refused with an Error. NORIA_FUZZ multiplies the number of cases, and
// NORIA_FUZZ_FROM is the seed of the first.

#include <sys/resource.h>

#include <cstdlib>
#include <fstream>

#include "checkpoint/gguf/header.h"
#include "mutator.h"
#include "noria/compress.h"
#include "noria/engine.h"
#include "noria/train.h"
#include "sample_models.h"

namespace noria::testing {
namespace {

namespace fs = std::filesystem;

size_t setting(const char* name, size_t usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoul(text);
}

size_t peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return static_cast<size_t>(usage.ru_maxrss);
#else
  return static_cast<size_t>(usage.ru_maxrss) * KiB;
#endif
}

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return concat(file.rdbuf());
}

void fuzz(size_t cases, const std::function<void(Mutator&)>& attempt) {
  const size_t first = setting("NORIA_FUZZ_FROM", 0);
  const size_t most_bytes = peak_bytes() + GiB;
  size_t refused = 0;
  for (size_t seed = first; seed < first + cases * setting("NORIA_FUZZ", 1); ++seed) {
    // A sanitizer ends the program with no word of where it was.
    if (setting("NORIA_FUZZ_LOG", 0) > 0) std::cerr << "seed " << seed << '\n';
    Mutator mutator(seed);
    try {
      attempt(mutator);
    } catch (const Error&) {
      ++refused;
    } catch (const std::exception& error) {
      FAIL() << "seed " << seed << " threw " << error.what();
    }
    ASSERT_LT(peak_bytes(), most_bytes) << "seed " << seed;
  }
  EXPECT_GT(refused, cases / 8);
}

class Fuzz : public ::testing::Test {
 protected:
  static Request request() {
    Request made;
    made.prompt = {0, 5, 7, 3, 0, 9};
    made.max_tokens = 2;
    return made;
  }

  void run(const fs::path& path) const { Engine(path, options).generate(request()); }
  void run() const { run(folder.path()); }

  // Settings are used both with the weights and, by plans, without them.
  void fuzz_settings(size_t cases, const std::vector<SampleModel>& samples) {
    const std::vector<TemporaryFolder> folders(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      samples[i].write(folders[i]);
      run(folders[i].path());
    }
    fuzz(cases, [&](Mutator& mutator) {
      const size_t index = mutator.below(samples.size());
      const Json& donor = mutator.pick(samples).settings;
      const std::string text = mutator.damaged(samples[index].settings, donor).dump();
      folder.write("config.json", text);
      folders[index].write("config.json", text);
      error_of([&] { make_plan(folder.path(), options); });
      if (mutator.below(4) == 0) error_of([&] { plan_copy(folder.path(), Level::four_bits); });
      if (mutator.below(4) == 0) error_of([&] { make_train_plan(folder.path(), options, training); });
      run(folders[index].path());
    });
  }

  static std::string damaged_safetensors(Mutator& mutator, const SampleTensors& tensors) {
    const size_t level = mutator.below(4);
    if (level == 0) return mutator.damaged(safetensors_file(tensors)).bytes;
    if (level == 1) return safetensors_file(tensors, mutator.damaged(safetensors_header(tensors))).bytes;
    return safetensors_file(mutator.damaged(tensors)).bytes;
  }

  static SampleTensors tensors_in(const fs::path& path) {
    Tensors stored;
    read_tensors(path, stored);
    const std::string bytes = contents(path);
    SampleTensors tensors;
    for (const auto& [name, tensor] : stored)
      tensors.push_back({name, tensor.type, tensor.shape, bytes.substr(tensor.offset, tensor.bytes)});
    return tensors;
  }

  TemporaryFolder folder;
  TemporaryFolder saved;
  SampleModel llama = SampleModel::of("{}");
  Options options{.memory = 256 * MiB, .threads = 1, .device = "cpu", .draft = "none"};
  TrainOptions training{.rank = 2, .targets = {"q_proj", "down_proj"}, .max_length = 8, .step_tokens = 8};
};

TEST_F(Fuzz, ConfigsOfFamilies) { fuzz_settings(150, family_samples()); }

TEST_F(Fuzz, ConfigsOfQuantisations) { fuzz_settings(70, quantised_samples()); }

TEST_F(Fuzz, GenerationConfig) {
  llama.write(folder);
  const Json settings = Json::parse(R"({"do_sample": true, "temperature": 0.7, "top_k": 5, "top_p": 0.9,
      "min_p": 0.01, "repetition_penalty": 1.1, "max_new_tokens": 3, "max_length": 9, "eos_token_id": [1, 2]})");
  folder.write("generation_config.json", settings.dump());
  run();
  fuzz(40, [&](Mutator& mutator) {
    folder.write("generation_config.json", mutator.damaged(settings).dump());
    run();
  });
}

TEST_F(Fuzz, Safetensors) {
  std::vector<SampleModel> samples = quantised_samples();
  samples.push_back(llama);
  fuzz(100, [&](Mutator& mutator) {
    const SampleModel& model = mutator.pick(samples);
    folder.write("config.json", model.settings.dump());
    folder.write("model.safetensors", damaged_safetensors(mutator, model.tensors));
    run();
  });
}

TEST_F(Fuzz, IndexOfShards) {
  folder.write("config.json", llama.settings.dump());
  folder.write("a.safetensors", safetensors_file({llama.tensors.front()}).bytes);
  folder.write("b.safetensors", safetensors_file({llama.tensors.begin() + 1, llama.tensors.end()}).bytes);
  const Json index{{"weight_map", {{"x", "a.safetensors"}, {"y", "b.safetensors"}, {"z", "b.safetensors"}}}};
  folder.write("model.safetensors.index.json", index.dump());
  run();
  fuzz(100, [&](Mutator& mutator) {
    Image text;
    text.token(mutator.damaged(index).dump());
    folder.write("model.safetensors.index.json",
                 (mutator.below(4) == 0 ? mutator.damaged(text) : text).bytes);
    error_of([&] { make_plan(folder.path(), options); });
    run();
  });
}

TEST_F(Fuzz, Gguf) {
  const std::vector<SampleModel> samples = gguf_samples();
  for (const auto& [settings, tensors] : samples) run(folder.write("m", gguf_file(settings, tensors).bytes));
  fuzz(150, [&](Mutator& mutator) {
    const auto& [settings, tensors] = mutator.pick(samples);
    const size_t level = mutator.below(5);
    const Json own_settings = level < 2 ? mutator.damaged(settings) : settings;
    const Image image = gguf_file(own_settings, level == 2 ? mutator.damaged(tensors) : tensors);
    const fs::path path = folder.write("m", (level > 2 ? mutator.damaged(image) : image).bytes);
    error_of([&] { GgufHeader(path).numbers("tokenizer.ggml.scores"); });
    error_of([&] { make_plan(path, options); });
    run(path);
  });
}

TEST_F(Fuzz, PyTorchFiles) {
  folder.write("config.json", llama.settings.dump());
  const Image pickle = state_dict_pickle(llama.tensors);
  const std::array writers{torch_archive, torch_legacy_file};
  for (const auto write : writers) {
    folder.write("pytorch_model.bin", write(llama.tensors, pickle).bytes);
    run();
  }
  fuzz(300, [&](Mutator& mutator) {
    const bool inside = mutator.below(2) == 0;
    const auto write = mutator.pick(writers);
    const Image image = write(llama.tensors, inside ? mutator.damaged(pickle) : pickle);
    folder.write("pytorch_model.bin", (inside ? image : mutator.damaged(image)).bytes);
    run();
  });
}

TEST_F(Fuzz, Adapter) {
  llama.write(folder);
  Trainer(folder.path(), options, training).save_adapter(saved.path());
  Json settings = read_json_object(saved.path() / "adapter_config.json");
  settings.update(
      Json::parse(R"({"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"^a\\.b$": 4, "down_proj": 1},
      "use_rslora": true, "init_lora_weights": "gaussian"})"));
  const SampleTensors tensors = tensors_in(saved.path() / "adapter_model.safetensors");
  options.adapter = saved.path();
  saved.write("adapter_config.json", settings.dump());
  run();
  fuzz(80, [&](Mutator& mutator) {
    const bool in_settings = mutator.below(3) > 0;
    saved.write("adapter_config.json", (in_settings ? mutator.damaged(settings) : settings).dump());
    saved.write("adapter_model.safetensors",
                in_settings ? safetensors_file(tensors).bytes : damaged_safetensors(mutator, tensors));
    run();
  });
}

TEST_F(Fuzz, StateOfATrainer) {
  llama.write(folder);
  Trainer trainer(folder.path(), options, training);
  const std::array examples{Example{{1, 2, 3}, {1, 2, 3}}};
  trainer.step(examples, 0.01);
  trainer.save_state(saved.path());
  const std::array<std::string, 2> names{"adapter_model.safetensors", "optimizer.safetensors"};
  const std::array tensors{tensors_in(saved.path() / names[0]), tensors_in(saved.path() / names[1])};
  fuzz(60, [&](Mutator& mutator) {
    const size_t index = mutator.below(2);
    saved.write(names[index], damaged_safetensors(mutator, tensors[index]));
    saved.write(names[1 - index], safetensors_file(tensors[1 - index]).bytes);
    trainer.load_state(saved.path());
    trainer.step(examples, 0.01);
  });
}

TEST_F(Fuzz, SavedKvNeverChangesAnAnswer) {
  for (const SampleModel& model : family_samples()) {
    if (!model.settings.contains("linear_key_head_dim") && !model.settings.contains("swiglu_limit")) continue;
    model.write(folder);
    Engine writer(folder.path(), options);
    std::vector<Token> tokens = request().prompt;
    const Answer answer = writer.generate(request());
    tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
    const fs::path path = saved.write("kv", "");
    ASSERT_GT(writer.save_prefix(tokens, path), 0);
    Image image{contents(path), {}};
    for (size_t offset = 0; offset < 64; offset += 8) image.fields.push_back({offset, 8});
    image.fields.push_back({0, image.bytes.size()});

    Request longer = request();
    longer.prompt = tokens;
    const std::vector<Token> expected = writer.generate(longer).tokens;
    ASSERT_GT(Engine(folder.path(), options).load_prefix(path), 0);
    fuzz(20, [&](Mutator& mutator) {
      Engine reader(folder.path(), options);
      saved.write("kv", mutator.damaged(image).bytes);
      const size_t offset = mutator.below(8) == 0 ? SIZE_MAX >> mutator.below(64) : 0;
      const std::string error = error_of([&] { reader.load_prefix(path, offset); });
      EXPECT_EQ(reader.generate(longer).tokens, expected);
      if (!mentions(error, "no error")) throw Error(error);
    });
  }
}

}  // namespace
}  // namespace noria::testing
