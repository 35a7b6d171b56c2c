#pragma once

#include "backend/cuda/blas.h"
#include "backend/cuda/memory.h"

namespace noria::cuda {

// The type that cuBLAS multiplies weights of this format in.
inline Format product_format(Format stored, bool has_bf16) {
  const bool native = stored == Format::of<F32>() || (stored == Format::of<Bf16>() && has_bf16);
  return native ? stored : Format::of<F16>();
}

// Multiplies tiles that are on the card: a few rows with a fused kernel, and more with cuBLAS.
// Whatever goes to cuBLAS as F16 is scaled to fit, since activations and BF16 weights can overflow it.
class Products {
 public:
  Products(const Card& card, const Sizes& sizes, Memory& memory, const Stream& stream);

  Operand pack(Matrix input, const WeightView& weight, const Buffer& room);
  void multiply(Operand input, const WeightView& weight, size_t first_input, Matrix output);
  void multiply_heads(Heads input, const WeightView& weight, HeadWeights weights, Heads output);

  void multiply_back(Matrix output_gradient, WeightView weight, const Buffer& room, Matrix input_gradient);
  void multiply(const FloatProduct& product) const { blas_.multiply(product); }

 private:
  void encode(Matrix input, Operand operand, Format packed);
  void multiply_many(Operand input, const WeightView& weight, size_t first_input, Matrix output,
                     bool accumulate);
  WeightView decoded(const WeightView& weight);
  Format packed_format(Operand operand) const;
  float* weight_peak() const { return reinterpret_cast<float*>(peaks_.get()); }
  float* row_peaks() const { return weight_peak() + 1; }

  size_t most_rows_;
  bool has_bf16_;
  const Stream& stream_;
  Buffer panel_;
  Buffer peaks_;
  Blas blas_;
};

}  // namespace noria::cuda
