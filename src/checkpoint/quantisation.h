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

  // The shape of a tensor that has this one for each matrix.
  Shape each(Shape shape) const {
    if (stacked > 0) shape.insert(shape.begin(), stacked);
    return shape;
  }
};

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

 private:
  virtual bool is_stored(const Stock& stock, const Wanted& wanted) const = 0;

  std::set<std::string> excepted_names_;
  std::vector<std::string> excepted_patterns_;
};

std::unique_ptr<Quantisation> fp8_quantisation(const Config& settings);
std::unique_ptr<Quantisation> mxfp4_quantisation(const Config& settings);

}  // namespace noria
