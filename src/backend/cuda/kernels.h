#pragma once

#include <cstdint>

#include "backend/backend.h"
#include "backend/cuda/runtime.h"

// Each function queues a kernel. Every pointer is to memory on the card.
namespace noria::cuda {

// Throws if this build has no code for the selected card.
void check_kernels_run_here();

void add(const Stream& stream, Matrix sum, Matrix addend);
void norm(const Stream& stream, Heads input, NormKind kind, float epsilon, const float* scale,
          const float* bias, Heads output);
void activate(const Stream& stream, Matrix values, Activation activation, Matrix factors, Matrix output);
void rotate(const Stream& stream, Heads heads, Pairing pairing, Matrix angles);
void copy_heads(const Stream& stream, Heads source, Heads destination);
void mix_rows(const Stream& stream, Matrix source, const Pick* picks, size_t picks_per_row, Matrix output);
void keep_rows(const Stream& stream, Matrix matrix, const size_t* rows, size_t count);

void step_back(const Stream& stream, const RowStep& step);
void softmax_back(const Stream& stream, const SoftmaxBack& step);

constexpr size_t few_rows = 8;

// output (+)= input * weight, decoding as it goes. Rows of `input` start on multiples of 32 bytes.
void multiply_few(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                  bool accumulate);

// The weight is plain. If `decode_to_f16` made it, `peak` takes its scale out again.
void multiply_heads(const Stream& stream, Heads input, const WeightView& weight, const float* peak,
                    HeadWeights weights, Heads output);

// Writes rows as `format`, `stride` values apart. With `peaks`, it notes each row's largest magnitude there,
// and scales the row by the power of two that makes it fit F16.
void encode_rows(const Stream& stream, Matrix input, Format format, std::byte* output, size_t stride,
                 float* peaks);

// Writes a weight as F16, scaled in the same way by the largest magnitude in all of it.
void decode_to_f16(const Stream& stream, const WeightView& weight, std::byte* output, float* peak);

// Applies those scales to a product, or with `undo` takes them out. `weight_peak` may be null.
void rescale(const Stream& stream, Matrix product, const float* row_peaks, const float* weight_peak,
             bool undo);

// A KvRun as the kernels see it. Its pages and displaced tokens lie in lists that all runs share.
struct DeviceRun {
  size_t first_row;
  size_t rows;
  size_t first_position;
  size_t first_slot;
  size_t first_page;
  size_t first_displaced;
  size_t displaced;
};

struct KvTables {
  const DeviceRun* runs;
  size_t run_count;
  size_t longest_run;
  std::byte* const* pages;
  const Displaced* displaced;

  // The kernels touch only these pages of each run, and those that hold its displaced tokens.
  size_t first_page;
  size_t end_page;
};

void store_kv(const Stream& stream, const AttentionShape& shape, const KvTables& tables,
              const AttentionInput& input);

// Pages must come in order, over any number of calls. Between calls `softmax` and `output` hold the state.
void attend(const Stream& stream, const AttentionShape& shape, const KvTables& tables,
            const AttentionInput& input, Matrix output, float* softmax);

// Moves the first run's displaced tokens into place.
void settle(const Stream& stream, const AttentionShape& shape, const KvTables& tables);

void recur(const Stream& stream, const RecurrentShape& shape, const KvTables& tables,
           const RecurrentInput& input, Matrix output);

}  // namespace noria::cuda
