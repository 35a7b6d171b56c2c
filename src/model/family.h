#pragma once

#include <array>

#include "checkpoint/catalogue.h"
#include "model/architecture.h"

namespace noria {

class Builder;

// What a multimodal model has beside its text half.
inline constexpr std::array vision_parts{"visual.", "vision_tower.", "vision_model.",
                                         "multi_modal_projector.", "mm_projector."};

// A config, and the family that runs it.
class Family {
 public:
  // Refuses a config that no family runs. The user may have `declared` a model_type to run it as.
  Family(const Config& config, const std::string& declared);

  // For a multimodal model, that of its text half.
  const Config& config() const { return config_; }

  // Maps a checkpoint onto the decoder's parts. A `context` of 0 means the model's usual one.
  Architecture describe(Catalogue& catalogue, size_t context, Adapter* adapter = nullptr) const;

 private:
  Config config_;
  std::string type_;
  void (*describe_)(Builder&) = nullptr;
  bool is_multimodal_ = false;
  bool may_be_tied_ = false;
};

}  // namespace noria
