#pragma once

#include <cublas_v2.h>

#include "backend/backend.h"
#include "backend/cuda/runtime.h"

namespace noria::cuda {

// cuBLAS, which is loaded only once a card is in use.
class Blas {
 public:
  // Throws if the library cannot be found.
  static void load();

  Blas(const Stream& stream, Buffer workspace, size_t workspace_bytes);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // output (+)= input * weight, summed in F32. The input's rows are `input_stride` values apart, and are in
  // the weight's format.
  void multiply(const std::byte* input, size_t input_stride, const WeightView& weight, Matrix output,
                bool accumulate) const;
  void multiply(const FloatProduct& product) const;

 private:
  // A row-major matrix, which may be turned before it is multiplied.
  struct Factor {
    const void* values;
    size_t stride;
    bool turned;
  };

  void multiply(Factor left, Factor right, Format format, size_t terms, float scale, Matrix output,
                bool accumulate) const;

  const Stream& stream_;
  Buffer workspace_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace noria::cuda
