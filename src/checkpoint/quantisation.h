#pragma once

#include <memory>
#include <set>

#include "checkpoint/config.h"
#include "checkpoint/stock.h"

namespace noria {

// A matrix that a family asks for, or a stack of them in one tensor.
struct Wanted {
  std::string name;  // Of the tensor, were it not quantised.
  size_t rows = 0;
  size_t columns = 0;
  size_t stacked = 0;  // 0 for a matrix by itself.

  // The name of another tensor of the same module.
  std::string beside(const std::string& tensor) const { return name.substr(0, name.rfind('.') + 1) + tensor; }

  // Refuses a stack, for a method that has no form for one.
  void require_single() const;

  // Refuses a `size` of this matrix that the format's decoder does not take.
  void require_whole_runs(size_t size, Format format) const;

  // The shape of a tensor that has this one for each matrix.
  Shape each(Shape shape) const {
    if (stacked > 0) shape.insert(shape.begin(), stacked);
    return shape;
  }
};

// A folder's config.json, with the quantisation settings that old uploads keep in a file of their own.
Config read_model_config(const std::filesystem::path& folder);

// How a quant_method stores a matrix. Each is one file in quantisations/.
class Quantisation {
 public:
  // Null for a config that names none. Refuses a method or a setting that Noria lacks.
  static std::unique_ptr<Quantisation> of(const Config& config);

  explicit Quantisation(const Config& settings);
  Quantisation(const Quantisation&) = delete;
  Quantisation& operator=(const Quantisation&) = delete;
  virtual ~Quantisation() = default;

  // Goes by the tensors that are stored. Without any, it estimates from the config's list of exceptions.
  bool applies_to(const Stock& stock, const Wanted& wanted) const;

  // For a stack, this is its first matrix, and each plane of the next follows directly.
  virtual Weight take(Stock& stock, const Wanted& wanted) const = 0;

  // Whether its writers store a bias of zeros where the model has none.
  virtual bool pads_biases() const { return false; }

  // Whether the config says by name that this matrix is quantised, whatever it is for.
  virtual bool names(const Wanted& /*wanted*/) const { return false; }

 protected:
  // Whether the method could hold a matrix of this shape.
  virtual bool can_hold(const Wanted& wanted) const { return wanted.columns % run_values == 0; }

  // These serve to round activations and KV to 8 bits, and Noria keeps more.
  static void skip_activation_scales(Stock& stock, const Wanted& wanted);

 private:
  virtual bool is_stored(const Stock& stock, const Wanted& wanted) const = 0;

  std::set<std::string> excepted_names_;
  std::vector<std::string> excepted_patterns_;
};

std::unique_ptr<Quantisation> noria_quantisation(const Config& settings);
std::unique_ptr<Quantisation> fp8_quantisation(const Config& settings);
std::unique_ptr<Quantisation> gptq_quantisation(const Config& settings);
std::unique_ptr<Quantisation> awq_quantisation(const Config& settings);
std::unique_ptr<Quantisation> packed_quantisation(const Config& settings);
std::unique_ptr<Quantisation> bitsandbytes_quantisation(const Config& settings);
std::unique_ptr<Quantisation> mxfp4_quantisation(const Config& settings);
std::unique_ptr<Quantisation> gguf_quantisation();

}  // namespace noria
