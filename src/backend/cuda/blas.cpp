#include "backend/cuda/blas.h"

#include <dlfcn.h>

namespace noria::cuda {
namespace {

struct Library {
  Library() {
    // First wherever the system keeps it, then in NVIDIA's wheel, and then where it was when Noria was built.
    for (const char* path : {NORIA_CUBLAS_NAME, "$ORIGIN/../nvidia/cu13/lib/" NORIA_CUBLAS_NAME,
                             NORIA_CUBLAS_FOLDER "/" NORIA_CUBLAS_NAME}) {
      if (handle == nullptr) handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (handle == nullptr)
      fail("cannot load ", NORIA_CUBLAS_NAME,
           "; pip install 'noria[cuda]', or add its folder to LD_LIBRARY_PATH");
    find(create, "cublasCreate_v2");
    find(destroy, "cublasDestroy_v2");
    find(set_stream, "cublasSetStream_v2");
    find(set_workspace, "cublasSetWorkspace_v2");
    find(gemm, "cublasGemmEx");
    find(describe, "cublasGetStatusString");
  }

  template <class Function>
  void find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) fail(NORIA_CUBLAS_NAME, " lacks ", name);
  }

  void check(cublasStatus_t status, const char* action) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS failed to ", action, ": ", describe(status));
  }

  // The name cublasGemmEx is overloaded in C++. The cast proves that one of its forms is this one.
  using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                  const void*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                                  const void*, void*, cudaDataType, int, cublasComputeType_t,
                                  cublasGemmAlgo_t);

  void* handle = nullptr;
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(static_cast<Gemm>(&cublasGemmEx)) gemm = nullptr;
  decltype(&cublasGetStatusString) describe = nullptr;
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

cudaDataType type_of(Format format) {
  if (format == Format::of<Bf16>()) return CUDA_R_16BF;
  return format == Format::of<F16>() ? CUDA_R_16F : CUDA_R_32F;
}

}  // namespace

void Blas::load() { library(); }

Blas::Blas(const Stream& stream, Buffer workspace, size_t workspace_bytes)
    : stream_(stream), workspace_(std::move(workspace)) {
  const Library& blas = library();
  cudaStream_t own_stream = stream.get();
  blas.check(blas.create(&handle_), "start");
  // In this order, since setting the stream resets the workspace.
  blas.check(blas.set_stream(handle_, own_stream), "take a stream");
  blas.check(blas.set_workspace(handle_, workspace_.get(), workspace_bytes), "take a workspace");
}

Blas::~Blas() {
  select_quietly(stream_.card());
  if (library().destroy(handle_) != CUBLAS_STATUS_SUCCESS) std::cerr << "noria: cuBLAS failed to stop\n";
}

void Blas::multiply(const std::byte* input, size_t input_stride, const WeightView& weight, Matrix output,
                    bool accumulate) const {
  multiply({input, input_stride, false},
           {weight.planes[0].start, weight.columns, weight.layout == Layout::output_major}, weight.format,
           weight.inputs(), 1, output, accumulate);
}

void Blas::multiply(const FloatProduct& product) const {
  const bool dots = product.kind == FloatProduct::Kind::dots;
  multiply({product.left.address, product.left.stride, product.kind == FloatProduct::Kind::add_turned},
           {product.right.address, product.right.stride, dots}, Format::of<F32>(), product.terms(),
           product.scale, product.output, !dots);
}

void Blas::multiply(Factor left, Factor right, Format format, size_t terms, float scale, Matrix output,
                    bool accumulate) const {
  select(stream_.card());
  const float kept = accumulate ? 1 : 0;
  const cudaDataType type = type_of(format);
  const auto count = [](size_t value) { return static_cast<int>(value); };
  const auto turn = [](Factor factor) { return factor.turned ? CUBLAS_OP_T : CUBLAS_OP_N; };
  // cuBLAS is column-major, so it sees every matrix transposed: output' = right' * left'.
  library().check(library().gemm(handle_, turn(right), turn(left), count(output.columns), count(output.rows),
                                 count(terms), &scale, right.values, type, count(right.stride), left.values,
                                 type, count(left.stride), &kept, output.address, CUDA_R_32F,
                                 count(output.stride), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                  "multiply");
}

}  // namespace noria::cuda
