#include "backend/shared_backend.h"

#include <algorithm>
#include <bit>

namespace noria {
namespace {

class SharedBackend final : public Backend {
 public:
  SharedBackend(std::unique_ptr<Backend> card, std::unique_ptr<Backend> cpu, size_t cpu_rows)
      : card_(std::move(card)),
        cpu_(std::move(cpu)),
        cpu_rows_(cpu_rows),
        results_(cpu_->allocate(shared_result_bytes)),
        addend_(card_->allocate(shared_result_bytes)) {}
  SharedBackend(const SharedBackend&) = delete;
  SharedBackend& operator=(const SharedBackend&) = delete;
  ~SharedBackend() override { cpu_->abandon(); }

  Operand pack(Matrix input, const WeightView& weight, const Buffer& room) override {
    Backend& card = joined();
    input_ = input;
    cpu_input_ = {};
    return card.pack(input, weight, room);
  }

  void multiply(Operand input, Tile tile, Matrix output) override {
    const size_t floats = output.rows * output.columns;
    if (tile.on_device || input.rows > cpu_rows_ || floats > result_floats) {
      return card_->multiply(input, std::move(tile), output);
    }
    if (used_floats_ + floats > result_floats) joined();
    if (cpu_input_.address == nullptr) bring_input(input, tile.view);
    const Matrix result{reinterpret_cast<float*>(results_.get()) + used_floats_, output.rows, output.columns,
                        output.columns};
    used_floats_ += floats;

    // The tiles of an input-major weight are summed apart on the CPU, and added to what the card has.
    const bool partial = tile.view.layout == Layout::input_major;
    if (partial) std::fill_n(result.address, floats, 0.0F);
    if (partial && tile.first_row == 0) card_->upload({result.address, floats}, output);
    pending_.push_back({result, output, partial});
    cpu_->multiply(cpu_input_, std::move(tile), result);
  }

  bool help() override { return cpu_->help() || card_->help(); }

  void abandon() noexcept override {
    cpu_->abandon();
    card_->abandon();
    pending_.clear();
    used_floats_ = 0;
  }

  BusyTime busy_time() const override {
    BusyTime busy = card_->busy_time();
    busy.matmul += cpu_->busy_time().matmul;
    return busy;
  }

  Buffer allocate(size_t bytes) override { return card_->allocate(bytes); }
  Buffer allocate_page(size_t bytes) override { return card_->allocate_page(bytes); }
  size_t device_page_bytes() const override { return card_->device_page_bytes(); }
  std::shared_ptr<void> pin(std::byte* start, size_t bytes) override { return card_->pin(start, bytes); }
  WeightView keep(Tile tile, std::byte* room) override { return card_->keep(std::move(tile), room); }

  void upload(std::span<const float> values, Matrix destination) override {
    joined().upload(values, destination);
  }
  Matrix fetch(Matrix source) override { return joined().fetch(source); }
  void keep_rows(Matrix matrix, std::vector<size_t> rows) override {
    joined().keep_rows(matrix, std::move(rows));
  }
  void add(Matrix sum, Matrix addend) override { joined().add(sum, addend); }
  void copy_heads(Heads source, Heads destination) override { joined().copy_heads(source, destination); }
  void rotate(Heads heads, Pairing pairing, Matrix angles) override {
    joined().rotate(heads, pairing, angles);
  }
  void finish() override {
    cpu_->finish();
    joined().finish();
  }

  void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) override {
    joined().mix_rows(source, std::move(picks), output);
  }

  void norm(Heads input, NormKind kind, float epsilon, Matrix scale, Matrix bias, Heads output) override {
    joined().norm(input, kind, epsilon, scale, bias, output);
  }

  void activate(Matrix values, Activation activation, Matrix factors, Matrix output) override {
    joined().activate(values, activation, factors, output);
  }

  void multiply_heads(Heads input, Tile tile, HeadWeights weights, Heads output) override {
    joined().multiply_heads(input, std::move(tile), weights, output);
  }

  void multiply_floats(const FloatProduct& product) override { joined().multiply_floats(product); }
  void step_back(const RowStep& step) override { joined().step_back(step); }
  void attend_back(AttentionBack work) override { joined().attend_back(std::move(work)); }

  void multiply_back(Matrix output_gradient, Tile tile, const Buffer& room, Matrix input_gradient) override {
    joined().multiply_back(output_gradient, std::move(tile), room, input_gradient);
  }

  void attend(const AttentionShape& shape, std::vector<KvRun> runs, const AttentionInput& input,
              Matrix output) override {
    joined().attend(shape, std::move(runs), input, output);
  }

  void attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs, KvWindow window,
                        const AttentionInput& input, Matrix output) override {
    joined().attend_to_window(shape, std::move(runs), std::move(window), input, output);
  }

  void recur(const RecurrentShape& shape, std::vector<KvRun> runs, const RecurrentInput& input,
             Matrix output) override {
    joined().recur(shape, std::move(runs), input, output);
  }

  void settle(const AttentionShape& shape, std::span<const Buffer> pages,
              std::vector<Displaced> tokens) override {
    joined().settle(shape, pages, std::move(tokens));
  }

  void copy(const Buffer& source, const Buffer& destination, size_t bytes) override {
    joined().copy(source, destination, bytes);
  }

  void transfer(const std::byte* source, std::byte* destination, size_t bytes) override {
    joined().transfer(source, destination, bytes);
  }

  void run_on_host(size_t items, std::function<void(size_t)> task) override {
    cpu_->run_on_host(items, std::move(task));
  }

 private:
  static constexpr size_t result_floats = shared_result_bytes / sizeof(float);

  struct Pending {
    Matrix result;
    Matrix output;
    bool partial;
  };

  void bring_input(Operand input, const WeightView& weight) {
    if (const size_t bytes = Operand::bytes(input.rows, input.columns); bytes > cpu_room_bytes_) {
      cpu_room_ = cpu_->allocate(bytes);
      cpu_room_bytes_ = bytes;
    }
    cpu_input_ = cpu_->pack(card_->fetch(input_), weight, cpu_room_);
    cpu_->finish();  // What was fetched lasts only until the card's next operation.
  }

  // The card, once it has the CPU's results.
  Backend& joined() {
    if (pending_.empty()) return *card_;
    cpu_->finish();
    for (const auto& [result, output, partial] : pending_) {
      const Matrix addend{reinterpret_cast<float*>(addend_.get()), result.rows, result.columns,
                          result.columns};
      card_->upload({result.address, result.rows * result.columns}, partial ? addend : output);
      if (partial) card_->add(output, addend);
    }
    pending_.clear();
    used_floats_ = 0;
    return *card_;
  }

  std::unique_ptr<Backend> card_;
  std::unique_ptr<Backend> cpu_;
  size_t cpu_rows_;
  Buffer results_;
  Buffer addend_;
  size_t used_floats_ = 0;
  std::vector<Pending> pending_;

  Matrix input_;
  Operand cpu_input_;
  Buffer cpu_room_;
  size_t cpu_room_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> share_products(std::unique_ptr<Backend> card, std::unique_ptr<Backend> cpu,
                                        size_t cpu_rows) {
  return std::make_unique<SharedBackend>(std::move(card), std::move(cpu), cpu_rows);
}

size_t rows_faster_on_cpu(double bus_bytes_per_s, double memory_bytes_per_s, double operations_per_s,
                          Format format) {
  // Neither the CPU's kernels nor the hand-overs reach the bare limits.
  constexpr double efficiency = 0.75;
  if (efficiency * memory_bytes_per_s <= bus_bytes_per_s) return 0;
  const double crossing_seconds =
      static_cast<double>(format.row_bytes(Operand::column_unit)) / bus_bytes_per_s;
  const double row_seconds = 2 * Operand::column_unit / (efficiency * operations_per_s);
  return std::bit_floor(
      static_cast<size_t>(std::min(crossing_seconds / row_seconds, double{most_shared_rows})));
}

}  // namespace noria
