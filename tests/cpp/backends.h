#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda.h"
#include "backend/shared_backend.h"
#include "support.h"

namespace noria::testing {

// A back end that the conformance tests run on.
struct Candidate {
  std::string name;
  std::function<std::unique_ptr<Backend>(Heartbeat&, unsigned threads)> make;
  bool has_device = false;
  const cpu::Kernels* kernels = nullptr;
};

inline void PrintTo(const Candidate& candidate, std::ostream* out) { *out << candidate.name; }

inline std::vector<Candidate> cpu_candidates() {
  std::vector<Candidate> candidates;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    candidates.push_back({kernels->name,
                          [kernels](Heartbeat& heartbeat, unsigned threads) {
                            return cpu::make_backend(*kernels, threads, heartbeat);
                          },
                          false, kernels});
  }
  return candidates;
}

// Empty if there is no card, real or stand-in.
inline std::vector<Candidate> gpu_candidates() {
  const auto card = cuda::find_card(0).card;
  if (!card) return {};
  const auto candidate = [&](const char* name, bool has_bf16, size_t page_room, size_t cpu_rows) {
    cuda::Card variant = *card;
    variant.has_bf16 = variant.has_bf16 && has_bf16;
    const cuda::Sizes sizes{.total = 256 * MiB,
                            .page_room = page_room,
                            .tile_bytes = 2 * MiB,
                            .tile_values = MiB / 2,
                            .page_bytes = 64 * KiB,
                            .heads = 8,
                            .staged_pages = 4};
    return Candidate{name,
                     [=](Heartbeat& heartbeat, unsigned threads) {
                       auto backend = cuda::make_backend(variant, sizes, heartbeat);
                       if (cpu_rows == 0) return backend;
                       return share_products(std::move(backend),
                                             cpu::make_backend(cpu::choose_kernels(), threads, heartbeat),
                                             cpu_rows);
                     },
                     true};
  };
  return {candidate("cuda", true, GiB, 0), candidate("Turing, with KV in RAM", false, 0, 0),
          candidate("shared with the CPU", true, GiB, 16)};
}

// Moves values in and out of a back end, through its public operations alone.
class Bench {
 public:
  explicit Bench(const Candidate& candidate, unsigned threads = 3)
      : backend(candidate.make(heartbeat_, threads)) {}
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() { backend->abandon(); }

  Buffer allocate(size_t bytes) { return buffers_.emplace_back(backend->allocate(bytes)); }

  void clear() { buffers_.clear(); }

  Buffer allocate_page(size_t bytes) { return buffers_.emplace_back(backend->allocate_page(bytes)); }

  // Rows are a little apart, as they are in a workspace.
  Matrix put(const std::vector<float>& values, size_t rows) {
    const size_t columns = values.size() / rows;
    const size_t stride = round_up(columns, 16) + 16;
    const Matrix matrix{reinterpret_cast<float*>(allocate(rows * stride * sizeof(float)).get()), rows,
                        columns, stride};
    backend->upload(values, matrix);
    return matrix;
  }

  std::vector<float> get(Matrix matrix) const {
    std::vector<float> values;
    const Matrix host = backend->fetch(matrix);
    for (size_t row = 0; row < host.rows; ++row)
      values.insert(values.end(), host.row(row), host.row(row) + host.columns);
    return values;
  }

 private:
  Heartbeat heartbeat_;
  std::vector<Buffer> buffers_;

 public:
  const std::unique_ptr<Backend> backend;
};

}  // namespace noria::testing
