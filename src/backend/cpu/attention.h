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

// One query's softmax over the pages so far.
struct RunningSoftmax {
  size_t position = 0;
  size_t first_visible = 0;
  float slope = 0;
  Floats totals{};
  float largest = minus_infinity;

  // Turns the scores of the page at `first_slot` into shares, and rescales what has been mixed to match them.
  void advance(const AttentionShape& shape, size_t first_slot, float* scores, float* mixed) {
    if (first_slot > position || first_slot + page_slots <= first_visible) {
      std::fill_n(scores, page_slots, 0.0F);
      return;
    }
    const auto first = static_cast<float>(minus_or_zero(first_visible, first_slot));
    const auto last = static_cast<float>(position - first_slot);
    Floats scaled[page_slots / lanes];
    Floats peak = splat(largest);
    unroll<page_slots / lanes>([&](auto i) {
      const Floats slots = lane_numbers() + static_cast<float>(i * lanes);
      Floats score = load(scores + i * lanes) * shape.scale;
      if (shape.soft_cap > 0) score = soft_cap(score, shape.soft_cap);
      score = Simd::fma(slots - last, splat(slope), score);
      scaled[i] = slots >= first && slots <= last ? score : splat(minus_infinity);
      peak = maximum(peak, scaled[i]);
    });
    const float previous = std::exchange(largest, max_lanes(peak));
    if (largest != previous) {
      const Floats shrink = exp(splat(previous - largest));
      totals *= shrink;
      for (size_t i = 0; i < shape.value_size(); i += lanes) store(mixed + i, load(mixed + i) * shrink);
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
  const AttentionInput& input = *part.input;
  const size_t size = shape.value_size();
  const size_t group = shape.heads / shape.kv_heads;
  const auto run_row = [&](size_t query) { return (part.first_query + query) / group; };
  const auto head_of = [&](size_t query) {
    return part.kv_head * group + (part.first_query + query) % group;
  };
  const auto place_in = [&](Matrix matrix, size_t width, size_t query) {
    return matrix.row_range(part.run->first_row + run_row(query), 1)
        .column_range(head_of(query) * width, width);
  };

  const PackedRows queries{scratch.queries.data(), part.queries * block_words};
  const PackedRows shares{scratch.shares.data(), part.queries * block_words};
  const Matrix scores{scratch.scores.data(), part.queries, page_slots, page_slots};
  const Matrix mixed{scratch.mixed.data(), part.queries, size, round_up(size, lanes)};
  std::array<RunningSoftmax, most_queries> softmax;
  for (size_t query = 0; query < part.queries; ++query) {
    RunningSoftmax& own = softmax[query];
    own.position = part.run->first_position + run_row(query);
    own.first_visible = shape.first_visible(own.position);
    if (input.slopes) own.slope = input.slopes.address[head_of(query)];
    if (input.sinks) {
      own.largest = input.sinks.address[head_of(query)];
      own.totals[0] = 1;
    }
    pack(place_in(input.queries, shape.head_size, query), shape.kv_format,
         {queries.words + query * block_words, queries.block_stride});
  }
  memset(mixed.address, 0, mixed.rows * mixed.stride * sizeof(float));

  const size_t last = softmax[part.queries - 1].position;
  for (size_t first = round_down(softmax[0].first_visible, page_slots); first <= last; first += page_slots) {
    const HeadPage page = visible_page(part, first, scratch);
    const auto as_weight = [&](Layout layout, const std::byte* start) {
      return WeightView::dense(shape.kv_format, layout, page_slots, shape.head_size, start);
    };
    multiply({queries, as_weight(Layout::output_major, page.key(0)), scores, 0, page_slots, false}, scratch);
    for (size_t query = 0; query < part.queries; ++query)
      softmax[query].advance(shape, first, scores.row(query), mixed.row(query));
    pack(scores, shape.kv_format, shares);
    multiply({shares, as_weight(Layout::input_major, page.value(0)), mixed, 0, size, true}, scratch);
  }

  for (size_t query = 0; query < part.queries; ++query) {
    const float reciprocal = 1 / sum_lanes(softmax[query].totals);
    float* output = place_in(part.output, size, query).address;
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
