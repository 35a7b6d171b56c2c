#pragma once

#include <functional>
#include <string>

#include "memory/tiling.h"
#include "model/adapter.h"
#include "model/rope.h"

namespace noria {

// Numbers that are always in memory, such as a norm's scales.
struct Vector {
  using Values = std::vector<float>;

  size_t size = 0;
  std::optional<Weight> stored;          // It may have fewer values, which then come first.
  std::function<Values(Values)> make{};  // From the stored values, if they are not used as they are.
  bool on_host = false;                  // It is needed there too.

  Values read() const;
};

struct AdaptedModule {
  Module module;
  LowRank low_rank;
};

// A decoder as a family describes it: its parts, and where their weights are stored.
struct Architecture {
  std::string family;
  size_t hidden = 0;
  size_t vocabulary = 0;
  size_t context = 0;  // The one that RoPE was fixed for.
  Activation activation;
  std::vector<Rope> ropes;
  std::function<float(size_t position)> query_scale;  // For the layers that ask for it.

  Weight token_embedding;
  float embedding_scale = 1;
  std::optional<Weight> position_embedding;
  std::vector<Layer> layers;
  Norm final_norm;
  Linear head;
  bool tied = false;
  std::optional<WeightId> logit_scales;
  float logit_cap = 0;

  // Matrices are streamed, and are listed in their order of use.
  Both<std::vector<Weight>> matrices;
  std::vector<Vector> vectors;
  std::vector<AdaptedModule> adapted;

  const Weight& matrix(const Linear& linear) const {
    return (linear.routed ? matrices.experts : matrices.dense)[linear.matrix];
  }
  size_t outputs(const Projection& projection) const;
  size_t inputs(const Projection& projection) const { return matrix(projection.front()).inputs(); }
  std::vector<KvShape> kv_layers() const;

  size_t largest_rank() const;
  size_t adapter_parameters() const;

  // That of most of the matrices' bytes.
  Format main_format() const;

  // The share of the experts that a token uses.
  double expert_share() const;

  // Attention aside.
  size_t operations_per_token() const;

  // These count a tied embedding once.
  size_t parameters() const;
  size_t weight_bytes() const;
};

}  // namespace noria
