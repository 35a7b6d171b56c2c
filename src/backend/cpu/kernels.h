#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace noria::cpu {

// A word is 32 bits of a row: a float, or two BF16 values where the processor multiplies those.
// Packed activations are laid out [block][row][block_words].
constexpr size_t block_words = 128;

// Products of up to `few_rows` rows multiply weights as they are decoded, `group_outputs` at a time.
// Larger ones decode `panel_outputs` into a panel, and take at most `most_product_rows`.
constexpr size_t few_rows = 4;
constexpr size_t group_outputs = 16;
constexpr size_t panel_outputs = 64;
constexpr size_t most_product_rows = 384;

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

// The attention of some queries to one KV head. Queries count through a run's rows, and within a row
// through the heads that share this KV head.
struct AttentionPart {
  const AttentionShape* shape = nullptr;
  const KvRun* run = nullptr;
  size_t kv_head = 0;
  size_t first_query = 0;
  size_t queries = 0;
  Matrix qkv;
  Matrix output;
};

// One thread's working memory.
struct alignas(64) Scratch {
  std::array<uint32_t, block_words * panel_outputs> panel;
  std::array<float, most_product_rows * panel_outputs> sums;

  std::array<uint32_t, most_queries * AttentionShape::largest_head> queries;
  std::array<float, most_queries * AttentionShape::page_slots> scores;
  std::array<uint32_t, most_queries * block_words> shares;
  std::array<float, most_queries * AttentionShape::largest_head> mixed;
  std::array<std::byte, 2 * AttentionShape::page_slots * AttentionShape::largest_head * sizeof(uint16_t)>
      page;
};

// The single-threaded kernels of one instruction set.
struct Kernels {
  const char* name;
  size_t (*block_columns)(Format);
  void (*pack)(Matrix input, Format, PackedRows);
  void (*multiply)(const Product&, Scratch&);
  void (*store_kv)(const float* values, size_t count, Format, std::byte* slot);
  void (*attend)(const AttentionPart&, Scratch&);
  void (*add)(Matrix sum, Matrix addend);
  void (*norm)(Matrix input, NormKind, float epsilon, const float* scale, const float* bias, Matrix output);
  void (*activate)(Matrix values, Activation, Matrix factors);
  void (*rotate)(Matrix heads, size_t head_size, Matrix angles);

  // Bare loops that find the machine's limits. The first returns the operations that it did.
  size_t (*exercise_arithmetic)(Format, size_t rounds);
  void (*exercise_memory)(const std::byte* data, size_t bytes);
};

// Those that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

// The fastest, or those that the environment variable NORIA_ISA names.
const Kernels& choose_kernels();

}  // namespace noria::cpu
