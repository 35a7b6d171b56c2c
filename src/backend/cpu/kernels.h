#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace noria::cpu {

// A word is 32 bits of a row: a float, two BF16 values where the processor multiplies those, or four bytes.
// Packed activations are laid out [block][row][block_words].
constexpr size_t block_words = 128;

// A panel holds a block of each output's weights, and any scales.
constexpr size_t panel_words = block_words + 8;

// Formats with no kernel of their own are decoded to floats, at most this many at a time.
constexpr size_t staged_values = 16 * KiB;

// The format whose activations a weight takes.
constexpr Format operand_format(Format stored, Layout layout) {
  const bool has_own_product = stored.visit([&]<class Stored>(Stored) {
    if constexpr (HasBands<Stored>) return layout == Stored::stored_layout;
    const bool has_spans = !PackedFormat<Stored> || std::is_same_v<Stored, Nf4>;
    return PlainFormat<Stored> || (layout == Layout::output_major && has_spans);
  });
  return has_own_product ? stored : Format::of<F32>();
}

// Products of up to `few_rows` rows multiply weights as they are decoded, `group_outputs` at a time.
// Larger ones decode `panel_outputs` into a panel, and take at most `most_product_rows`.
constexpr size_t few_rows = 4;
constexpr size_t group_outputs = 16;
constexpr size_t panel_outputs = 64;
constexpr size_t most_product_rows = 512;

// The queries that share one reading of a KV page.
constexpr size_t most_queries = 96;

struct PackedRows {
  uint32_t* words = nullptr;
  size_t block_stride = 0;
};

// output[:, first_output:end_output] (+)= input * weight
struct Product {
  PackedRows input;
  WeightView weight;
  Matrix output;
  size_t first_output = 0;
  size_t end_output = 0;
  bool accumulate = false;
};

// The attention of some queries to one KV head. Queries count through the rows of neighbouring runs of one
// sequence, and within a row through the heads that share this KV head.
struct AttentionPart {
  const AttentionShape* shape = nullptr;
  std::span<const KvRun> runs;
  const KvWindow* window = nullptr;  // If set, it takes the place of the runs' pages.
  size_t kv_head = 0;
  size_t first_query = 0;
  size_t queries = 0;
  const AttentionInput* input = nullptr;
  Matrix output;
};

// The steps of one run for one key head.
struct RecurrentPart {
  const RecurrentShape* shape = nullptr;
  const KvRun* run = nullptr;
  size_t key_head = 0;
  const RecurrentInput* input = nullptr;
  Matrix output;
};

// One thread's working memory.
struct alignas(64) Scratch {
  std::array<uint32_t, panel_words * panel_outputs> panel;
  std::array<float, most_product_rows * panel_outputs> sums;
  std::array<float, staged_values> staged;
  std::array<float, RecurrentShape::most_channels> channels;

  std::array<uint32_t, most_queries * round_up(AttentionShape::largest_head, block_words)> queries;
  std::array<float, most_queries * AttentionShape::page_slots> scores;
  std::array<uint32_t, most_queries * block_words> shares;
  std::array<float, most_queries * AttentionShape::largest_value> mixed;
  std::array<std::byte, 2 * AttentionShape::page_slots * AttentionShape::largest_head * sizeof(uint16_t)>
      page;
};

// The single-threaded kernels of one instruction set.
struct Kernels {
  const char* name;
  size_t (*block_columns)(Format);
  void (*pack)(Matrix input, Format, PackedRows);
  void (*multiply)(const Product&, Scratch&);

  // Above 1, the operand's rows are padded to a multiple of this, and it takes the next two kernels instead.
  size_t (*row_lanes)(const Operand&);
  void (*pack_rows_in_lanes)(Matrix input, PackedRows);
  void (*multiply_rows_in_lanes)(const Product&, Scratch&);

  void (*store_kv)(const float* values, size_t count, Format, std::byte* slot);
  void (*attend)(const AttentionPart&, Scratch&);
  void (*recur)(const RecurrentPart&, Scratch&);
  void (*add)(Matrix sum, Matrix addend);
  void (*mix_rows)(Matrix source, std::span<const Pick>, Matrix output);
  void (*norm)(Matrix input, NormKind, float epsilon, const float* scale, const float* bias, Matrix output);
  void (*activate)(Matrix values, Activation, Matrix factors, Matrix output);
  void (*rotate)(Matrix head, Pairing, Matrix angles);

  // For a weight whose layout has been turned. Unless it is plain, the input is packed as for BF16.
  void (*multiply_back)(const Product&, Scratch&);

  void (*multiply_floats)(const FloatProduct&, Scratch&);
  void (*step_back)(const RowStep&, size_t first_row, size_t end_row);
  void (*attend_back)(const AttentionBack&, size_t first_row, size_t length, size_t kv_head, float* room,
                      Scratch&);

  // Rounds stored rows of whole runs to Q4_0, quickly rather than well.
  void (*sketch)(const WeightView&, std::byte* destination);

  // Bare loops that find the machine's limits. The first returns the operations that it did.
  size_t (*exercise_arithmetic)(Format, size_t rounds);
  void (*exercise_memory)(const std::byte* data, size_t bytes);
};

// Those that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

// The fastest, or those that the environment variable NORIA_ISA names.
const Kernels& choose_kernels();

}  // namespace noria::cpu
