#pragma once

#include <limits>

#include "backend/cpu/kv_page.h"
#include "backend/cpu/matmul.h"

// Attention a page at a time, with a running softmax. Keys and values are just small weights to the matmul.
// Pages start at fixed positions and masked tokens add exact zeros, so a query's result depends on its
// position alone.
namespace noria::cpu::NORIA_ISA {

constexpr size_t page_slots = AttentionShape::page_slots;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

struct RunningSoftmax {
  Floats totals{};
  float largest = minus_infinity;

  // Turns a page of scores into shares, and rescales what has been mixed so far to match them.
  void advance(float* scores, float scale, float visible, float* mixed, size_t head_size) {
    Floats scaled[page_slots / lanes];
    Floats peak = splat(largest);
    unroll<page_slots / lanes>([&](auto i) {
      const Floats slots = lane_numbers() + static_cast<float>(i * lanes);
      scaled[i] = slots < visible ? load(scores + i * lanes) * scale : splat(minus_infinity);
      peak = maximum(peak, scaled[i]);
    });
    const float previous = std::exchange(largest, max_lanes(peak));
    if (largest != previous) {
      const Floats shrink = exp(splat(previous - largest));
      totals *= shrink;
      for (size_t i = 0; i < head_size; i += lanes) store(mixed + i, load(mixed + i) * shrink);
    }
    unroll<page_slots / lanes>([&](auto i) {
      const Floats shares = exp(scaled[i] - largest);
      totals += shares;
      store(scores + i * lanes, shares);
    });
  }
};

// The page at `first_slot` as the run sees it: a copy with its displaced tokens in place, if it has any.
inline HeadPage visible_page(const AttentionPart& part, size_t first_slot, Scratch& scratch) {
  const auto stored = [&](size_t slot) {
    return HeadPage::holding(slot, part.kv_head, part.run->pages, *part.shape);
  };
  HeadPage page = stored(first_slot);
  for (const Displaced token : part.run->displaced) {
    if (round_down(token.position, page_slots) != first_slot) continue;
    if (page.start != scratch.page.data()) {
      memcpy(scratch.page.data(), page.start, part.shape->head_bytes());
      page.start = scratch.page.data();
    }
    page.take(stored(token.slot), token);
  }
  return page;
}

inline void attend(const AttentionPart& part, Scratch& scratch) {
  const AttentionShape& shape = *part.shape;
  const size_t size = shape.head_size;
  const size_t group = shape.heads / shape.kv_heads;
  const auto run_row = [&](size_t query) { return (part.first_query + query) / group; };
  const auto head_of = [&](Matrix matrix, size_t query) {
    const size_t head = part.kv_head * group + (part.first_query + query) % group;
    return matrix.row_range(part.run->first_row + run_row(query), 1).column_range(head * size, size);
  };

  const PackedRows queries{scratch.queries.data(), part.queries * block_words};
  const PackedRows shares{scratch.shares.data(), part.queries * block_words};
  const Matrix scores{scratch.scores.data(), part.queries, page_slots, page_slots};
  const Matrix mixed{scratch.mixed.data(), part.queries, size, round_up(size, lanes)};
  std::array<RunningSoftmax, most_queries> softmax;
  std::array<size_t, most_queries> tokens{};
  for (size_t query = 0; query < part.queries; ++query) {
    tokens[query] = part.run->first_position + run_row(query) + 1;
    pack(head_of(part.qkv, query), shape.kv_format,
         {queries.words + query * block_words, queries.block_stride});
  }
  memset(mixed.address, 0, mixed.rows * mixed.stride * sizeof(float));

  for (size_t first = 0; first < tokens[part.queries - 1]; first += page_slots) {
    const HeadPage page = visible_page(part, first, scratch);
    const WeightView keys{shape.kv_format, Layout::output_major, page_slots, size, {page.key(0)}};
    const WeightView values{shape.kv_format, Layout::input_major, page_slots, size, {page.value(0)}};
    multiply({queries, keys, scores, 0, page_slots, false}, scratch);
    for (size_t query = 0; query < part.queries; ++query) {
      const auto visible = static_cast<float>(minus_or_zero(tokens[query], first));
      softmax[query].advance(scores.row(query), shape.scale, visible, mixed.row(query), size);
    }
    pack(scores, shape.kv_format, shares);
    multiply({shares, values, mixed, 0, size, true}, scratch);
  }

  for (size_t query = 0; query < part.queries; ++query) {
    const float reciprocal = 1 / sum_lanes(softmax[query].totals);
    float* output = head_of(part.output, query).address;
    for (size_t i = 0; i < size; i += lanes)
      store_until(output, i, size, load(mixed.row(query) + i) * reciprocal);
  }
}

inline void store_kv(const float* values, size_t count, Format format, std::byte* slot) {
  auto* halves = reinterpret_cast<uint16_t*>(slot);
  if (format == Format::of<Bf16>()) {
    for (size_t i = 0; i < count; ++i) halves[i] = Bf16::encode(values[i]);
  } else {
    for (size_t i = 0; i < count; ++i) halves[i] = F16::encode(values[i]);
  }
}

}  // namespace noria::cpu::NORIA_ISA
