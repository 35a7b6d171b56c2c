#pragma once

#include <cstddef>
#include <memory>
#include <numbers>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/sizes.h"
#include "formats/format.h"
#include "noria/error.h"

namespace noria {

// Zeroed memory that belongs to a back end. Only that back end may read or write through the pointer.
// It must outlive the operations that use it.
using Buffer = std::shared_ptr<std::byte>;

// A device has less memory free than it had when the plan was made.
class DeviceIsFull : public Error {
 public:
  using Error::Error;
};

// Rows of floats inside a Buffer.
struct Matrix {
  float* address = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = 0;

  constexpr float* row(size_t index) const { return address + index * stride; }
  Matrix row_range(size_t first, size_t count) const { return {row(first), count, columns, stride}; }
  Matrix column_range(size_t first, size_t count) const { return {address + first, rows, count, stride}; }
  constexpr explicit operator bool() const { return address != nullptr; }
};

// Activations in the form that a back end multiplies with weights of one format.
struct Operand {
  // Tiles of an input-major weight start on multiples of this.
  static constexpr size_t column_unit = 256;

  static constexpr size_t bytes(size_t rows, size_t columns) {
    return rows * round_up(columns, column_unit) * sizeof(float);
  }

  std::byte* address = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  Format format;
};

// Some stored rows of a weight. The memory is the back end's to read until it drops `lease`.
struct Tile {
  WeightView view;
  size_t first_row = 0;
  std::shared_ptr<const void> lease;
  bool on_device = false;  // Otherwise it is in host memory, at any alignment.

  size_t first_input() const { return view.layout == Layout::output_major ? 0 : first_row; }
};

enum class NormKind { rms, layer };
enum class Activation { silu, gelu, gelu_tanh, relu };

// gelu_tanh(x) = x * sigmoid(gelu_slope * (x + gelu_cubic * x^3))
constexpr float gelu_slope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float gelu_cubic = 0.044715F;

// A page holds, for each KV head, the keys and then the values of `page_slots` tokens.
struct AttentionShape {
  static constexpr size_t page_slots = 64;
  static constexpr size_t largest_head = 256;

  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  float scale = 1;
  Format kv_format;  // BF16 or F16

  size_t slot_bytes() const { return head_size * sizeof(uint16_t); }
  size_t head_bytes() const { return 2 * page_slots * slot_bytes(); }
  size_t page_bytes() const { return kv_heads * head_bytes(); }
};

// A token whose KV lies in `slot` although it stands at `position`: a draft off its tree's first branch.
struct Displaced {
  size_t slot = 0;
  size_t position = 0;
};

// Rows of a pass that follow each other in one sequence, with that sequence's pages in one layer.
struct KvRun {
  size_t first_row = 0;
  size_t rows = 0;
  size_t first_position = 0;
  size_t first_slot = 0;
  std::span<const Buffer> pages;
  std::span<const Displaced> displaced;  // Among these rows and their ancestors, by position.
};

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

  // An `addend` of one row is added to every row.
  virtual void add(Matrix sum, Matrix addend) = 0;

  // `bias` may be empty.
  virtual void norm(Matrix input, NormKind kind, float epsilon, Matrix scale, Matrix bias, Matrix output) = 0;

  // values = activation(values) * factors, or just the activation if `factors` is empty.
  virtual void activate(Matrix values, Activation activation, Matrix factors) = 0;

  // Rotates dimension i of each head with dimension i + n. A row of `angles` is n cosines, then n sines.
  virtual void rotate(Matrix heads, size_t head_size, Matrix angles) = 0;

  // `room` holds Operand::bytes. The operand lasts until the next call, and `input` must stay as it is.
  virtual Operand pack(Matrix input, Format format, const Buffer& room) = 0;

  // One tile's share of output = input * weight. An output-major tile fills its own columns, which are all
  // of `output`. Input-major tiles, given in order, add up in it. Products that directly follow each other
  // may run at once, so their outputs must not overlap otherwise.
  virtual void multiply(Operand input, Tile tile, Matrix output) = 0;

  // Stores the rows' keys and values, then attends from each row to its sequence up to its own position.
  // A row of `qkv` is all queries, all keys, then all values.
  virtual void attend(const AttentionShape& shape, std::vector<KvRun> runs, Matrix qkv, Matrix output) = 0;

  // Moves each token's KV from its slot to its position.
  virtual void settle(const AttentionShape& shape, std::span<const Buffer> pages,
                      std::vector<Displaced> tokens) = 0;

  virtual void copy(const Buffer& source, const Buffer& destination, size_t bytes) = 0;

  // Lends the calling thread for a moment. Returns false if there is nothing that it could do.
  virtual bool help() = 0;

  virtual void finish() = 0;

  // Drops what is queued, after an error or an interruption. Buffers are left with unspecified contents.
  virtual void abandon() noexcept = 0;

  virtual BusyTime busy_time() const = 0;
};

}  // namespace noria
