// The product as cuBLAS defines it: column-major, C = alpha * op(A) * op(B) + beta * C.

#include <numeric>
#include <vector>

#include "cublas_v2.h"
#include "formats/format.h"
#include "stand_in.h"

struct StandInBlas {
  cudaStream_t stream = nullptr;
};

namespace {

// A matrix as `count` vectors along the summed axis.
struct Factor {
  const std::byte* values;
  noria::Format format;
  size_t stride;
  size_t count;
  size_t length;
  bool contiguous;

  bool valid() const {
    const size_t inner = contiguous ? length : count;
    const size_t outer = contiguous ? count : length;
    return stride >= inner && reinterpret_cast<size_t>(values) % format.row_bytes(1) == 0 &&
           stand_in::is_on_device(values, format.row_bytes((outer - 1) * stride + inner));
  }

  std::vector<float> gather() const {
    std::vector<float> vectors(count * length);
    for (size_t i = 0; i < vectors.size(); ++i) {
      const size_t place = contiguous ? i / length * stride + i % length : i % length * stride + i / length;
      vectors[i] = format.visit([&]<class Stored>(Stored) {
        if constexpr (noria::PlainFormat<Stored>) return Stored::decode(values + place * Stored::value_bytes);
        return 0.0F;
      });
    }
    return vectors;
  }
};

noria::Format format_of(cudaDataType type) {
  using noria::Format;
  if (type == CUDA_R_32F) return Format::of<noria::F32>();
  return type == CUDA_R_16F ? Format::of<noria::F16>() : Format::of<noria::Bf16>();
}

Factor factor(const void* values, cudaDataType type, size_t stride, size_t count, size_t length,
              bool contiguous) {
  return {static_cast<const std::byte*>(values), format_of(type), stride, count, length, contiguous};
}

}  // namespace

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new StandInBlas;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  stand_in::wait_for_device();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* workspace, size_t bytes) {
  return stand_in::is_on_device(workspace, bytes) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value or failed execution";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_stride,
                            const void* b, cudaDataType b_type, int b_stride, const void* beta, void* c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t /*compute*/,
                            cublasGemmAlgo_t /*algorithm*/) {
  if (a_type != b_type || c_type != CUDA_R_32F ||
      (a_type == CUDA_R_16BF && stand_in::settings().capability < 80)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const Factor left = factor(a, a_type, a_stride, m, k, turn_a == CUBLAS_OP_T);
  const Factor right = factor(b, b_type, b_stride, n, k, turn_b == CUBLAS_OP_N);
  const Factor result = factor(c, c_type, c_stride, n, m, true);
  if (!left.valid() || !right.valid() || !result.valid()) return CUBLAS_STATUS_INVALID_VALUE;
  const float scale = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  const cudaError_t status = stand_in::enqueue(handle->stream, false, [=] {
    const std::vector<float> rows = left.gather();
    const std::vector<float> columns = right.gather();
    for (size_t j = 0; j < right.count; ++j) {
      for (size_t i = 0; i < left.count; ++i) {
        const float* row = &rows[i * left.length];
        const float sum = std::transform_reduce(row, row + left.length, &columns[j * left.length], 0.0F);
        float& entry = static_cast<float*>(c)[j * result.stride + i];
        entry = scale * sum + (kept != 0 ? kept * entry : 0);
      }
    }
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
