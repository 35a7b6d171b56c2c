#pragma once

#include <span>
#include <variant>
#include <vector>

#include "backend/matrix.h"
#include "base/sizes.h"
#include "formats/format.h"

// What a layer remembers of a sequence, and how that is laid out in pages.
namespace noria {

// A page holds, for each KV head, the keys and then the values of `page_slots` tokens.
struct AttentionShape {
  static constexpr size_t page_slots = 64;
  static constexpr size_t largest_head = 576;
  static constexpr size_t largest_value = 512;
  static constexpr size_t softmax_floats = 17;  // What a head of a row keeps from one window to the next.

  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  float scale = 1;
  Format kv_format;  // BF16 or F16

  // Each of these is off at 0.
  size_t window = 0;   // A token sees this many, itself included.
  size_t chunk = 0;    // A token sees only its own run of this many.
  size_t latent = 0;   // A value is this much of the start of its key, and is not stored apart.
  float soft_cap = 0;  // Scores pass through cap * tanh(score / cap).

  constexpr size_t value_size() const { return latent > 0 ? latent : head_size; }
  constexpr size_t slot_bytes() const { return head_size * sizeof(uint16_t); }
  constexpr size_t value_offset() const { return latent > 0 ? 0 : page_slots * slot_bytes(); }
  constexpr size_t head_bytes() const { return value_offset() + page_slots * slot_bytes(); }
  constexpr size_t page_bytes() const { return kv_heads * head_bytes(); }

  constexpr size_t first_visible(size_t position) const {
    if (chunk > 0) return round_down(position, chunk);
    return window > 0 ? minus_or_zero(position + 1, window) : 0;
  }
};

// A gated delta rule behind a short convolution. Each key head has a page of floats: a state of
// [key_size, value_size] for each of its value heads, then its channels' last `kernel` - 1 inputs.
struct RecurrentShape {
  static constexpr size_t largest_head = 256;
  static constexpr size_t most_channels = 4096;

  size_t key_heads = 0;
  size_t value_heads = 0;
  size_t key_size = 0;
  size_t value_size = 0;
  size_t kernel = 0;

  constexpr size_t group() const { return value_heads / key_heads; }
  constexpr size_t state_floats() const { return group() * key_size * value_size; }

  // A key head's channels are its query, its key and its values.
  constexpr size_t channels() const { return 2 * key_size + group() * value_size; }
  constexpr size_t page_bytes() const { return (state_floats() + (kernel - 1) * channels()) * sizeof(float); }

  // Where a key head's channel lies in a row of all queries, all keys, then all values.
  constexpr size_t column(size_t key_head, size_t channel) const {
    if (channel < key_size) return key_head * key_size + channel;
    if (channel < 2 * key_size) return (key_heads + key_head - 1) * key_size + channel;
    return 2 * (key_heads - 1) * key_size + key_head * group() * value_size + channel;
  }
};

using KvShape = std::variant<AttentionShape, RecurrentShape>;

// A token whose KV lies in `slot` although it stands at `position`: a draft off its tree's first branch.
struct Displaced {
  size_t slot = 0;
  size_t position = 0;
};

// Rows of a pass that follow each other in one sequence, with that sequence's pages in one layer. Pages that
// no row can see may be null. In a recurrent layer, each page is followed by one to fill with its next state.
struct KvRun {
  size_t first_row = 0;
  size_t rows = 0;
  size_t first_position = 0;
  size_t first_slot = 0;
  std::span<const Buffer> pages;
  std::span<const Displaced> displaced;  // Among these rows and their ancestors, by position.
  size_t first_page = 0;                 // Those before it come in windows.
};

// Groups neighbouring runs that have the same pages.
inline std::vector<std::span<const KvRun>> by_sequence(std::span<const KvRun> runs) {
  std::vector<std::span<const KvRun>> groups;
  for (size_t first = 0, end = 1; first < runs.size(); first = end++) {
    while (end < runs.size() && runs[end].pages.data() == runs[first].pages.data()) ++end;
    groups.push_back(runs.subspan(first, end - first));
  }
  return groups;
}

// Whole pages of one layer that pass through host memory, on their way from a disk.
struct KvWindow {
  size_t first_page = 0;
  size_t pages = 0;
  std::byte* start = nullptr;
  size_t stride = 0;
  std::shared_ptr<const void> lease;  // The memory is the back end's to read until it drops this.

  std::byte* page(size_t index) const { return start + (index - first_page) * stride; }
};

struct AttentionInput {
  Matrix queries;
  Matrix keys;
  Matrix values;  // Empty for a latent.

  // One row, with a number for each head, or empty.
  Matrix sinks{};   // A score that joins the softmax and brings no value.
  Matrix slopes{};  // What each token of distance takes from a score.

  Matrix softmax{};  // Working memory between windows, with `softmax_floats` for each head.
};

struct RecurrentInput {
  Matrix channels;  // All queries, all keys, then all values, before the convolution.

  // These have a column for each value head.
  Matrix strengths;  // Before a sigmoid.
  Matrix steps;      // Before a softplus.
  Matrix rates;      // One row. The state is multiplied by e^(rate * step).

  Matrix convolution;  // [kernel, channels], the earliest input's weights first.

  constexpr RecurrentInput row_range(size_t first, size_t count) const {
    return {channels.row_range(first, count), strengths.row_range(first, count),
            steps.row_range(first, count), rates, convolution};
  }
};

}  // namespace noria
