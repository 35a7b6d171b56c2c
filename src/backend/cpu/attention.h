#pragma once

#include <limits>
#include <numbers>

#include "backend/cpu/kv_page.h"
#include "backend/cpu/matmul.h"

// Attention a page at a time, with a running softmax. Keys and values are just small weights to the matmul.
// Pages start at fixed positions and masked tokens add exact zeros, so a query's result depends on its
// position alone.
namespace noria::cpu::NORIA_ISA {

constexpr size_t page_slots = AttentionShape::page_slots;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

// e^x for x up to 0, to about three parts in a million: shares are then rounded to 16 bits.
inline Floats rough_exp(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  const Floats log2_e = splat(std::numbers::log2e_v<float>);
  const Floats shifted = Simd::fma(x, log2_e, splat(rounder));
  const Floats rest = Simd::fma(x, log2_e, rounder - shifted);
  Floats series = splat(1.3333558e-3F);
  for (const float term : {9.6181291e-3F, 5.5504109e-2F, 0.24022651F, std::numbers::ln2_v<float>, 1.0F})
    series = Simd::fma(series, rest, splat(term));
  return x < -86.0F ? Floats{} : series * same_bits<Floats>((same_bits<Words>(shifted) + 127) << 23);
}

// One query's softmax over the pages so far.
struct RunningSoftmax {
  size_t position = 0;
  size_t first_visible = 0;
  float slope = 0;
  Floats totals{};
  float largest = minus_infinity;

  bool sees(size_t first_slot) const {
    return first_slot <= position && first_slot + page_slots > first_visible;
  }

  // Scales and masks the scores of the page at `first_slot`, and rescales what has been mixed to match them.
  void weigh(const AttentionShape& shape, size_t first_slot, float* scores, float* mixed) {
    const bool is_whole = first_slot >= first_visible && first_slot + page_slots <= position;
    const auto first = static_cast<float>(minus_or_zero(first_visible, first_slot));
    const auto last = static_cast<float>(position - first_slot);
    Floats peak = splat(largest);
    unroll<page_slots / lanes>([&](auto i) {
      const Floats slots = lane_numbers() + static_cast<float>(i * lanes);
      Floats score = load(scores + i * lanes) * shape.scale;
      if (shape.soft_cap > 0) score = soft_cap(score, shape.soft_cap);
      if (slope != 0) score = Simd::fma(slots - last, splat(slope), score);
      if (!is_whole) score = slots >= first && slots <= last ? score : splat(minus_infinity);
      store(scores + i * lanes, score);
      peak = maximum(peak, score);
    });
    const float previous = std::exchange(largest, max_lanes(peak));
    if (largest != previous) {
      const Floats shrink = exp(splat(previous - largest));
      totals *= shrink;
      for (size_t i = 0; i < shape.value_size(); i += lanes) store(mixed + i, load(mixed + i) * shrink);
    }
  }

  // Then turns them into shares.
  void share(float* scores) {
    const Floats peak = splat(largest);
    Floats sum = totals;
    unroll<page_slots / lanes>([&](auto i) NORIA_INLINE {
      const Floats shares = rough_exp(load(scores + i * lanes) - peak);
      sum += shares;
      store(scores + i * lanes, shares);
    });
    totals = sum;
  }
};

// A part's queries, and what they have mixed so far.
class Attender {
 public:
  Attender(const AttentionPart& part, Scratch& scratch)
      : part_(part),
        shape_(*part.shape),
        scratch_(scratch),
        group_(shape_.heads / shape_.kv_heads),
        mixed_{scratch.mixed.data(), part.queries, shape_.value_size(),
               round_up(shape_.value_size(), lanes)} {}

  void run() {
    const KvWindow* window = part_.window;
    const size_t first_page = window != nullptr ? window->first_page : part_.runs.front().first_page;
    size_t first = SIZE_MAX;
    size_t last = 0;
    for_each_run([&](const KvRun& run, size_t query, size_t end) {
      for (; query < end; ++query) {
        start(query, run.first_position + row_of(query) - run.first_row, first_page);
        first = std::min(first, softmax_[query].first_visible);
        last = std::max(last, softmax_[query].position);
      }
    });
    const size_t end_page = window != nullptr ? first_page + window->pages : last / page_slots + 1;
    for (size_t page = std::max(first / page_slots, first_page); page < end_page; ++page) {
      if (page + 1 < end_page) ahead_ = {page_at(page + 1).start, shape_.head_bytes()};
      if (window == nullptr) {
        attend_to_stored(page * page_slots);
      } else {
        attend_to(page_at(page), page * page_slots, 0, part_.queries);
      }
    }
    for (size_t query = 0; query < part_.queries; ++query) window != nullptr ? suspend(query) : finish(query);
  }

 private:
  HeadPage page_at(size_t page) const {
    return HeadPage::in(
        part_.window != nullptr ? part_.window->page(page) : part_.runs.front().pages[page].get(),
        part_.kv_head, shape_);
  }

  // A few lines at a time, since a burst of requests would be dropped.
  [[gnu::always_inline]] void fetch_ahead() {
    constexpr size_t lines = 3;
    if (ahead_.size() < lines * cache_line) return;
    unroll<lines>([&](auto line) NORIA_INLINE { prefetch_to_l2(&ahead_[line * cache_line]); });
    ahead_ = ahead_.subspan(lines * cache_line);
  }

  size_t row_of(size_t query) const {
    return part_.runs.front().first_row + (part_.first_query + query) / group_;
  }
  size_t head_of(size_t query) const { return part_.kv_head * group_ + (part_.first_query + query) % group_; }

  float* place_in(Matrix matrix, size_t width, size_t query) const {
    return matrix.row(row_of(query)) + head_of(query) * width;
  }

  PackedRows from_query(uint32_t* words, size_t query) const {
    return {words + query * block_words, part_.queries * block_words};
  }

  // Calls visit(run, first query, end) for each run that has some of the queries.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    size_t end = 0;
    for (const KvRun& run : part_.runs) {
      const size_t first = minus_or_zero(std::exchange(end, end + run.rows * group_), part_.first_query);
      const size_t own_end = std::min(minus_or_zero(end, part_.first_query), part_.queries);
      if (first < own_end) visit(run, first, own_end);
    }
  }

  void start(size_t query, size_t position, size_t first_page) {
    const AttentionInput& input = *part_.input;
    RunningSoftmax& own = softmax_[query];
    own.position = position;
    own.first_visible = shape_.first_visible(position);
    if (input.slopes) own.slope = input.slopes.address[head_of(query)];
    pack({place_in(input.queries, shape_.head_size, query), 1, shape_.head_size, 0}, shape_.kv_format,
         from_query(scratch_.queries.data(), query));
    std::fill_n(mixed_.row(query), mixed_.stride, 0.0F);
    if (own.first_visible / page_slots < first_page) {
      const float* kept = place_in(input.softmax, AttentionShape::softmax_floats, query);
      own.largest = kept[0];
      own.totals = load(kept + 1);
      std::copy_n(place_in(part_.output, mixed_.columns, query), mixed_.columns, mixed_.row(query));
    } else if (input.sinks) {
      own.largest = input.sinks.address[head_of(query)];
      own.totals[0] = 1;
    }
  }

  void suspend(size_t query) const {
    static_assert(lanes < AttentionShape::softmax_floats);
    float* kept = place_in(part_.input->softmax, AttentionShape::softmax_floats, query);
    kept[0] = softmax_[query].largest;
    store(kept + 1, softmax_[query].totals);
    std::copy_n(mixed_.row(query), mixed_.columns, place_in(part_.output, mixed_.columns, query));
  }

  void finish(size_t query) const {
    const float reciprocal = 1 / sum_lanes(softmax_[query].totals);
    float* output = place_in(part_.output, mixed_.columns, query);
    for (size_t i = 0; i < mixed_.columns; i += lanes)
      store_until(output, i, mixed_.columns, load(mixed_.row(query) + i) * reciprocal);
  }

  // The branches of a tree share a page, unless some have displaced tokens in it. Then each sees a copy
  // with its own in place.
  void attend_to_stored(size_t first_slot) {
    const auto is_here = [&](Displaced token) {
      return round_down(token.position, page_slots) == first_slot;
    };
    const auto differs = [&](const KvRun& run) {
      return std::any_of(run.displaced.begin(), run.displaced.end(), is_here);
    };
    const HeadPage original = page_at(first_slot / page_slots);
    if (std::none_of(part_.runs.begin(), part_.runs.end(), differs))
      return attend_to(original, first_slot, 0, part_.queries);

    HeadPage copy = original;
    copy.start = scratch_.page.data();
    memcpy(copy.start, original.start, shape_.head_bytes());
    for_each_run([&](const KvRun& run, size_t query, size_t end) {
      if (softmax_[end - 1].position < first_slot) return;
      for (const Displaced token : run.displaced) {
        if (is_here(token)) copy.take(page_at(token.slot / page_slots), token);
      }
      attend_to(copy, first_slot, query, end);
      for (const Displaced token : run.displaced) {
        if (is_here(token)) copy.take(original, {token.position, token.position});
      }
    });
  }

  void attend_to(HeadPage page, size_t first_slot, size_t first, size_t end) {
    const auto as_weight = [&](Layout layout, const std::byte* start) {
      return WeightView::dense(shape_.kv_format, layout, page_slots, shape_.head_size, start);
    };
    const Matrix scores{scratch_.scores.data(), end - first, page_slots, page_slots};
    const Matrix mixed = mixed_.row_range(first, scores.rows);
    const PackedRows shares = from_query(scratch_.shares.data(), 0);
    multiply({from_query(scratch_.queries.data(), first), as_weight(Layout::output_major, page.key(0)),
              scores, 0, page_slots, false},
             scratch_);
    // Two loops, since each step of one would wait for the step before it.
    for (size_t row = 0; row < scores.rows; ++row) {
      fetch_ahead();
      RunningSoftmax& own = softmax_[first + row];
      if (own.sees(first_slot)) own.weigh(shape_, first_slot, scores.row(row), mixed.row(row));
    }
    for (size_t row = 0; row < scores.rows; ++row) {
      fetch_ahead();
      RunningSoftmax& own = softmax_[first + row];
      own.sees(first_slot) ? own.share(scores.row(row))
                           : void(std::fill_n(scores.row(row), page_slots, 0.0F));
    }
    pack(scores, shape_.kv_format, shares);
    multiply({shares, as_weight(Layout::input_major, page.value(0)), mixed, 0, mixed.columns, true},
             scratch_);
  }

  const AttentionPart& part_;
  const AttentionShape shape_;
  Scratch& scratch_;
  size_t group_;
  Matrix mixed_;
  std::span<const std::byte> ahead_;  // What is left to fetch of the next page.
  std::array<RunningSoftmax, most_queries> softmax_;
};

inline void attend(const AttentionPart& part, Scratch& scratch) { Attender(part, scratch).run(); }

inline void store_kv(const float* values, size_t count, Format format, std::byte* slot) {
  auto* halves = reinterpret_cast<uint16_t*>(slot);
  if (format == Format::of<Bf16>()) {
    for (size_t i = 0; i < count; ++i) halves[i] = Bf16::encode(values[i]);
  } else {
    for (size_t i = 0; i < count; ++i) halves[i] = F16::encode(values[i]);
  }
}

}  // namespace noria::cpu::NORIA_ISA
