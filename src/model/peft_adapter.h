#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "checkpoint/tensors.h"
#include "model/expert_stacks.h"

namespace noria {

// A LoRA in a folder that PEFT wrote, or Noria.
class PeftAdapter final : public Adapter {
 public:
  static constexpr const char* config_name = "adapter_config.json";
  static constexpr const char* weights_name = "adapter_model.safetensors";

  // Reads the headers, and refuses settings that Noria lacks.
  explicit PeftAdapter(const std::filesystem::path& folder);

  const Config& config() const { return config_; }
  const std::shared_ptr<const File>& file() const { return file_; }

  size_t working_bytes() const { return stacks_.working_bytes(); }

  std::optional<Part> part_for(const Module& module) override;
  void check_complete() override;

 private:
  std::optional<std::string> stored_name(const Module& module, const std::string& own_path) const;
  Part scaled_part(const std::string& name) const;
  std::optional<Part> stacked_part(const Module& module);
  double setting_for(const std::string& name, const std::string& patterns, double usual) const;
  [[noreturn]] void refuse_base(const std::string& reason) const;

  std::string folder_;
  Config config_;
  Tensors tensors_;
  std::shared_ptr<const File> file_;
  std::vector<std::string> promised_;  // Targets that every layer must have weights for.
  ExpertStacks stacks_;
  size_t parts_ = 0;
};

// A matrix of BF16, F16 or F32, which must have this shape. The result reads one of so many equal shares of
// it.
std::function<std::vector<float>()> float_reader(const std::string& name, const Tensors& tensors, size_t rows,
                                                 size_t columns, size_t share = 0, size_t shares = 1);

}  // namespace noria
