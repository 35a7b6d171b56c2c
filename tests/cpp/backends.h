#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"
#include "support.h"

namespace noria::testing {

// A back end that the conformance tests run on.
struct Candidate {
  std::string name;
  std::function<std::unique_ptr<Backend>(Heartbeat&, unsigned threads)> make;
};

inline void PrintTo(const Candidate& candidate, std::ostream* out) { *out << candidate.name; }

inline std::vector<Candidate> cpu_candidates() {
  std::vector<Candidate> candidates;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    candidates.push_back({kernels->name, [kernels](Heartbeat& heartbeat, unsigned threads) {
                            return cpu::make_backend(*kernels, threads, heartbeat);
                          }});
  }
  return candidates;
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
