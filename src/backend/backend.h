#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "backend/gradients.h"
#include "formats/view.h"
#include "noria/error.h"

namespace noria {

// A device has less memory free than it had when the plan was made.
class DeviceIsFull : public Error {
 public:
  using Error::Error;
};

// Activations in the form that a back end multiplies with weights of one format and layout.
struct Operand {
  // Tiles of an input-major weight start on multiples of this.
  static constexpr size_t column_unit = 256;

  // Rows may be padded to a multiple of this.
  static constexpr size_t row_unit = 16;

  static constexpr size_t bytes(size_t rows, size_t columns) {
    return round_up(rows, row_unit) * round_up(columns, column_unit) * sizeof(float);
  }

  std::byte* address = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  Format format;
  Layout layout = Layout::output_major;

  bool suits(const WeightView& weight) const {
    return address != nullptr && format == weight.format && layout == weight.layout;
  }
};

// Some stored rows of a weight. The memory is the back end's to read until it drops `lease`.
struct Tile {
  WeightView view;
  size_t first_row = 0;
  std::shared_ptr<const void> lease;
  bool on_device = false;  // Otherwise it is in host memory, at any alignment.

  size_t first_input() const { return view.layout == Layout::output_major ? 0 : first_row; }
};

// A small matrix for each head, made of some of a tile's outputs.
struct HeadWeights {
  size_t first_output = 0;
  size_t outputs = 0;
  size_t step = 0;
  bool backwards = false;  // It takes those outputs to the tile's inputs.

  constexpr WeightView of(size_t head, const WeightView& tile) const {
    const size_t first = first_output + head * step;
    WeightView own = tile.layout == Layout::output_major ? tile.row_range(first, outputs)
                                                         : tile.column_range(first, outputs);
    if (backwards) own.layout = transposed(own.layout);
    return own;
  }
};

// A row of a matrix, and what to multiply it by.
struct Pick {
  uint32_t row = 0;
  float factor = 1;
};

// Which dimensions turn together: i with i + n, or 2i with 2i + 1.
enum class Pairing { halves, neighbours };

// Seconds of computing, averaged over the back end's threads. A GPU counts the host's waits instead: those
// for the bus, and those for any kernel as `matmul`.
struct BusyTime {
  double matmul = 0;
  double attention = 0;
  double other = 0;
  double bus = 0;
  size_t bytes_copied = 0;
};

// The operations that a model needs. They are queued and take effect in order; only `upload`, `fetch` and
// `finish` wait. One thread makes all calls. On the CPU, a row's results never depend on the other rows, on
// the number of threads or on how a weight is cut into tiles.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // These are called between passes, since they may stall a device.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual Buffer allocate_page(size_t bytes) { return allocate(bytes); }

  // Speeds up copies from host memory while the result lives. Null if that is refused or of no use.
  virtual std::shared_ptr<void> pin(std::byte* /*start*/, size_t /*bytes*/) { return nullptr; }

  // What KV pages take on the device.
  virtual size_t device_page_bytes() const { return 0; }

  // Copies a tile to `room` on the device, and returns it there.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  virtual WeightView keep(Tile /*tile*/, std::byte* /*room*/) {
    throw std::logic_error("there is no device");
  }

  // `values` holds the rows back to back.
  virtual void upload(std::span<const float> values, Matrix destination) = 0;

  // The matrix in host memory, valid until the next operation.
  virtual Matrix fetch(Matrix source) = 0;

  // Moves the given rows, which ascend, to the top.
  virtual void keep_rows(Matrix matrix, std::vector<size_t> rows) = 0;

  // Row i of `output` is the sum, in order, of the i-th equal share of `picks`. A row may replace itself.
  virtual void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) = 0;

  virtual void copy_heads(Heads source, Heads destination) = 0;

  // An `addend` of one row is added to every row.
  virtual void add(Matrix sum, Matrix addend) = 0;

  // Norms each head by itself. `scale` and `bias` may be empty, and `output` may be `input`.
  virtual void norm(Heads input, NormKind kind, float epsilon, Matrix scale, Matrix bias, Heads output) = 0;

  // output = activation(values) * factors. `factors` may be empty, or one row for all. `output` may be
  // either.
  virtual void activate(Matrix values, Activation activation, Matrix factors, Matrix output) = 0;

  // Turns the first 2n dimensions of each head. A row of `angles` is n cosines, then n sines.
  virtual void rotate(Heads heads, Pairing pairing, Matrix angles) = 0;

  // `room` holds Operand::bytes. The operand lasts until the next call, and `input` must stay as it is.
  virtual Operand pack(Matrix input, const WeightView& weight, const Buffer& room) = 0;

  // One tile's share of output = input * weight. An output-major tile fills its own columns, which are all
  // of `output`. Input-major tiles, given in order, add up in it. Products that directly follow each other
  // may run at once, so their outputs must not overlap otherwise.
  virtual void multiply(Operand input, Tile tile, Matrix output) = 0;

  // Multiplies each head, which is at most AttentionShape::largest_head wide, with its own weights.
  virtual void multiply_heads(Heads input, Tile tile, HeadWeights weights, Heads output) = 0;

  virtual void multiply_floats(const FloatProduct& product) = 0;

  // Stores the rows' keys and values, then attends from each row to what it sees of its sequence.
  virtual void attend(const AttentionShape& shape, std::vector<KvRun> runs, const AttentionInput& input,
                      Matrix output) = 0;

  // Attends from one sequence's runs to pages that are not among theirs. Windows come in order, and `attend`
  // follows them with the same input and output.
  virtual void attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs, KvWindow window,
                                const AttentionInput& input, Matrix output) = 0;

  // Takes each run's state through its rows. `output` gets what each value head reads from it.
  virtual void recur(const RecurrentShape& shape, std::vector<KvRun> runs, const RecurrentInput& input,
                     Matrix output) = 0;

  // Moves each token's KV from its slot to its position.
  virtual void settle(const AttentionShape& shape, std::span<const Buffer> pages,
                      std::vector<Displaced> tokens) = 0;

  // input_gradient += output_gradient * transposed(tile), each with just the tile's columns. It packs the
  // first into `room`.
  virtual void multiply_back(Matrix output_gradient, Tile tile, const Buffer& room,
                             Matrix input_gradient) = 0;

  virtual void step_back(const RowStep& step) = 0;
  virtual void attend_back(AttentionBack work) = 0;

  virtual void copy(const Buffer& source, const Buffer& destination, size_t bytes) = 0;

  // Copies between a page and host memory, in either direction. Call it between passes.
  virtual void transfer(const std::byte* source, std::byte* destination, size_t bytes) = 0;

  // Queues work for the host's threads. It may overlap the products around it.
  virtual void run_on_host(size_t items, std::function<void(size_t item)> task) {  // NOLINT(performance-*)
    for (size_t item = 0; item < items; ++item) task(item);
  }

  // Lends the calling thread for a moment. Returns false if there is nothing that it could do.
  virtual bool help() = 0;

  virtual void finish() = 0;

  // Drops what is queued, after an error or an interruption. Buffers are left with unspecified contents.
  virtual void abandon() noexcept = 0;

  virtual BusyTime busy_time() const = 0;
};

}  // namespace noria
