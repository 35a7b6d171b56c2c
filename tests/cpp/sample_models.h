#pragma once

#include "sample_files.h"
#include "support.h"

namespace noria::testing {

// A tiny model that runs, with whichever tensors its family asks for.
struct SampleModel {
  // `own` is JSON, which is laid over settings that all samples share.
  static SampleModel of(const std::string& own);
  static SampleModel of_gguf(const std::string& architecture, const std::string& own);

  // As config.json and model.safetensors.
  void write(const TemporaryFolder& folder) const;

  Json settings;
  SampleTensors tensors;
};

// Between them these use every kind of layer, RoPE and quantisation.
std::vector<SampleModel> family_samples();
std::vector<SampleModel> quantised_samples();
std::vector<SampleModel> gguf_samples();

}  // namespace noria::testing
