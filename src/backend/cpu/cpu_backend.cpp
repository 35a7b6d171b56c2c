#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/kv_page.h"
#include "backend/cpu/work.h"
#include "base/mapping.h"
#include "base/work_queue.h"

namespace noria::cpu {
namespace {

// Less work than this is not worth handing to another thread.
constexpr size_t least_item_values = 16 * KiB;

// A long item lets prefetching run on; a short one leaves less to wait for at the end of a product.
constexpr size_t few_row_item_bytes = 4 * MiB;

// Cuts each operation into items for the threads. The arithmetic is in the kernels.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, unsigned threads, Heartbeat& heartbeat)
      : kernels_(kernels), scratch_(threads * sizeof(Scratch)), queue_(threads, heartbeat) {}

  Buffer allocate(size_t bytes) override {
    auto mapping = std::make_shared<Mapping>(bytes);
    return {mapping, mapping->data()};
  }

  void upload(std::span<const float> values, Matrix destination) override {
    finish();
    for (size_t row = 0; row < destination.rows; ++row) {
      std::copy_n(&values[row * destination.columns], destination.columns, destination.row(row));
    }
  }

  Matrix fetch(Matrix source) override {
    finish();
    return source;
  }

  void keep_rows(Matrix matrix, std::vector<size_t> rows) override {
    submit(1, other_, [matrix, rows = std::move(rows)](size_t, unsigned) {
      for (size_t row = 0; row < rows.size(); ++row) {
        if (rows[row] != row) std::copy_n(matrix.row(rows[row]), matrix.columns, matrix.row(row));
      }
    });
  }

  void add(Matrix sum, Matrix addend) override {
    if (addend.rows == 1) addend.stride = 0;
    by_rows(sum, [=, this](const Split& split, size_t part) {
      kernels_.add(split.rows(sum, part), split.rows(addend, part));
    });
  }

  void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) override {
    const size_t each = picks.size() / output.rows;
    const auto all = std::make_shared<const std::vector<Pick>>(std::move(picks));
    by_rows(output, [=, this](const Split& split, size_t part) {
      kernels_.mix_rows(source, std::span(*all).subspan(split.first(part) * each, split.size(part) * each),
                        split.rows(output, part));
    });
  }

  void copy_heads(Heads source, Heads destination) override {
    by_rows(source, [=](const Split& split, size_t part) {
      for (size_t row = split.first(part); row < split.first(part) + split.size(part); ++row) {
        for (size_t head = 0; head < source.count; ++head) {
          const float* values = source[head].row(row);
          float* place = destination[head].row(row);
          source.first.columns == 1 ? void(*place = *values)
                                    : void(std::copy_n(values, source.first.columns, place));
        }
      }
    });
  }

  void norm(Heads input, NormKind kind, float epsilon, Matrix scale, Matrix bias, Heads output) override {
    by_rows(input, [=, this](const Split& split, size_t part) {
      for (size_t head = 0; head < input.count; ++head) {
        kernels_.norm(split.rows(input[head], part), kind, epsilon, scale.address, bias.address,
                      split.rows(output[head], part));
      }
    });
  }

  void activate(Matrix values, Activation activation, Matrix factors, Matrix output) override {
    if (factors.rows == 1) factors.stride = 0;
    by_rows(values, [=, this](const Split& split, size_t part) {
      kernels_.activate(split.rows(values, part), activation, split.rows(factors, part),
                        split.rows(output, part));
    });
  }

  void rotate(Heads heads, Pairing pairing, Matrix angles) override {
    by_rows(heads, [=, this](const Split& split, size_t part) {
      for (size_t head = 0; head < heads.count; ++head)
        kernels_.rotate(split.rows(heads[head], part), pairing, split.rows(angles, part));
    });
  }

  Operand pack(Matrix input, const WeightView& weight, const Buffer& room) override {
    const Operand operand{room.get(), input.rows, input.columns, weight.format, weight.layout};
    pack(input, operand, kernels_.row_lanes(operand));
    return operand;
  }

  void multiply(Operand input, Tile tile, Matrix output) override {
    const size_t first_input = tile.first_input();
    const size_t lanes = kernels_.row_lanes(input);
    multiply(lanes > 1 ? kernels_.multiply_rows_in_lanes : kernels_.multiply,
             packed(input, lanes, 0, first_input), std::move(tile), output, first_input > 0);
  }

  void multiply_back(Matrix output_gradient, Tile tile, const Buffer& room, Matrix input_gradient) override {
    tile.view.layout = transposed(tile.view.layout);
    const Format format = tile.view.format.is_plain() ? tile.view.format : Format::of<Bf16>();
    const Operand operand{room.get(), output_gradient.rows, output_gradient.columns, format,
                          tile.view.layout};
    pack(output_gradient, operand, 1);
    multiply(kernels_.multiply_back, packed(operand, 1, 0, 0), std::move(tile), input_gradient, true);
  }

  void multiply_floats(const FloatProduct& product) override {
    const bool turned = product.kind == FloatProduct::Kind::add_turned;
    const size_t worthwhile =
        divide_up(product.output.rows * product.output.columns * product.terms(), 16 * least_item_values);
    const size_t parts = std::min<size_t>(worthwhile, queue_.threads());
    const Split split =
        turned ? Split(product.output.columns, parts, panel_outputs) : Split(product.output.rows, parts);
    submit(split.count(), other_, [=, this](size_t part, unsigned thread) {
      FloatProduct own = product;
      for (Matrix* matrix : {turned ? &own.right : &own.left, &own.output})
        *matrix =
            turned ? matrix->column_range(split.first(part), split.size(part)) : split.rows(*matrix, part);
      kernels_.multiply_floats(own, scratch(thread));
    });
  }

  void step_back(const RowStep& step) override {
    by_rows(std::visit([](const auto& own) { return own.extent(); }, step),
            [=, this](const Split& split, size_t part) {
              kernels_.step_back(step, split.first(part), split.first(part) + split.size(part));
            });
  }

  void attend_back(AttentionBack work) override {
    std::vector<size_t> first_rows(work.lengths.size());
    std::exclusive_scan(work.lengths.begin(), work.lengths.end(), first_rows.begin(), size_t{0});
    const size_t own_room =
        2 * *std::max_element(work.lengths.begin(), work.lengths.end()) * AttentionBack::thread_queries;
    const size_t heads = work.shape.kv_heads;
    submit(first_rows.size() * heads, attention_,
           [=, this, work = std::move(work)](size_t item, unsigned thread) {
             kernels_.attend_back(work, first_rows[item / heads], work.lengths[item / heads], item % heads,
                                  work.room + thread * own_room, scratch(thread));
           });
  }

  void multiply_heads(Heads input, Tile tile, HeadWeights weights, Heads output) override {
    const Split rows(input.first.rows, divide_up(input.first.rows, most_queries));
    after_product_ = false;
    queue_.submit(rows.count() * input.count, matmul_,
                  [=, this, tile = std::move(tile)](size_t item, unsigned thread) {
                    const size_t head = item / rows.count();
                    const size_t part = item % rows.count();
                    const WeightView own = weights.of(head, tile.view);
                    const PackedRows room{scratch(thread).queries.data(), rows.size(part) * block_words};
                    kernels_.pack(rows.rows(input[head], part), operand_format(own.format, own.layout), room);
                    kernels_.multiply({room, own, rows.rows(output[head], part), 0, own.outputs(), false},
                                      scratch(thread));
                  });
  }

  void attend(const AttentionShape& shape, std::vector<KvRun> runs, const AttentionInput& input,
              Matrix output) override {
    const auto work = std::make_shared<AttentionWork>(shape, std::move(runs), std::nullopt, input);
    const Split heads(shape.kv_heads, divide_up(2 * input.keys.rows * input.keys.columns, least_item_values));
    submit(heads.count(), attention_, [=, this](size_t part, unsigned) {
      for (size_t head = heads.first(part); head < heads.first(part) + heads.size(part); ++head) {
        for (const KvRun& run : work->runs) store_kv(work->shape, run, head, work->input);
      }
    });
    submit(work, output);
  }

  void attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs, KvWindow window,
                        const AttentionInput& input, Matrix output) override {
    submit(std::make_shared<AttentionWork>(shape, std::move(runs), std::move(window), input), output);
  }

  void recur(const RecurrentShape& shape, std::vector<KvRun> runs, const RecurrentInput& input,
             Matrix output) override {
    const size_t parts = runs.size() * shape.key_heads;
    submit(parts, attention_, [=, this, runs = std::move(runs)](size_t part, unsigned thread) {
      kernels_.recur({&shape, &runs[part / shape.key_heads], part % shape.key_heads, &input, output},
                     scratch(thread));
    });
  }

  void settle(const AttentionShape& shape, std::span<const Buffer> pages,
              std::vector<Displaced> tokens) override {
    submit(shape.kv_heads, attention_, [shape, pages, tokens = std::move(tokens)](size_t head, unsigned) {
      for (const Displaced token : tokens) {
        HeadPage::holding(token.position, head, pages, shape)
            .take(HeadPage::holding(token.slot, head, pages, shape), token);
      }
    });
  }

  void copy(const Buffer& source, const Buffer& destination, size_t bytes) override {
    submit(1, other_, [=](size_t, unsigned) { std::copy_n(source.get(), bytes, destination.get()); });
  }

  void transfer(const std::byte* source, std::byte* destination, size_t bytes) override {
    finish();
    std::copy_n(source, bytes, destination);
  }

  void run_on_host(size_t items, std::function<void(size_t)> task) override {
    queue_.submit(
        items, other_, [task = std::move(task)](size_t item, unsigned) { task(item); },
        after_product_ ? WorkQueue::Start::alongside_previous_job : WorkQueue::Start::after_earlier_jobs);
  }

  bool help() override { return queue_.help(); }
  void finish() override { queue_.finish(); }
  void abandon() noexcept override { queue_.abandon(); }

  BusyTime busy_time() const override {
    const double threads = queue_.threads();
    return {matmul_ / threads, attention_ / threads, other_ / threads};
  }

 private:
  void submit(size_t items, std::atomic<double>& busy_seconds, WorkQueue::Task task) {
    after_product_ = false;
    queue_.submit(items, busy_seconds, std::move(task));
  }

  void submit(const std::shared_ptr<AttentionWork>& work, Matrix output) {
    work->divide(queue_.threads(), output);
    submit(work->parts.size(), attention_, [this, work](size_t part, unsigned thread) {
      kernels_.attend(work->parts[part], scratch(thread));
    });
  }

  void pack(Matrix input, Operand operand, size_t lanes) {
    const auto pack_part = [=, this](const Split& split, size_t part) {
      const PackedRows place = packed(operand, lanes, split.first(part), 0);
      if (lanes > 1) return kernels_.pack_rows_in_lanes(split.rows(input, part), place);
      kernels_.pack(split.rows(input, part), operand_format(operand.format, operand.layout), place);
    };
    by_rows(input, pack_part, lanes);
  }

  void multiply(decltype(Kernels::multiply) kernel, PackedRows input, Tile tile, Matrix output,
                bool accumulate) {
    const Split rows(output.rows, divide_up(output.rows, most_product_rows));
    const Split outputs = split_outputs(tile.view, output.rows);
    const auto start = after_product_ && !accumulate ? WorkQueue::Start::alongside_previous_job
                                                     : WorkQueue::Start::after_earlier_jobs;
    auto task = [=, this, tile = std::move(tile)](size_t item, unsigned thread) {
      const size_t part = item / outputs.count();
      const size_t first = outputs.first(item % outputs.count());
      const size_t end = first + outputs.size(item % outputs.count());
      const PackedRows own{input.words + rows.first(part) * block_words, input.block_stride};
      kernel({own, tile.view, rows.rows(output, part), first, end, accumulate}, scratch(thread));
    };
    after_product_ = true;
    queue_.submit(rows.count() * outputs.count(), matmul_, std::move(task), start);
  }

  template <class Body>
  void by_rows(Heads heads, const Body& body, size_t unit = 1) {
    const size_t worthwhile =
        divide_up(heads.first.rows * heads.first.columns * heads.count, least_item_values);
    const Split split(heads.first.rows, std::min(worthwhile, size_t{4} * queue_.threads()), unit);
    submit(split.count(), other_, [split, body](size_t part, unsigned) { body(split, part); });
  }

  Split split_outputs(const WeightView& weight, size_t rows) const {
    if (rows > few_rows) return {weight.outputs(), weight.outputs(), panel_outputs};
    // Cutting an input-major weight finely would leave only slivers of each stored row.
    if (weight.layout == Layout::input_major) return {weight.outputs(), queue_.threads(), run_values};
    const size_t parts = divide_up(weight.plane_bytes(0), few_row_item_bytes);
    return {weight.outputs(), round_up(parts, queue_.threads()), group_outputs};
  }

  PackedRows packed(Operand operand, size_t lanes, size_t row, size_t column) const {
    const size_t block_stride = round_up(operand.rows, lanes) * block_words;
    const size_t block = column / kernels_.block_columns(operand_format(operand.format, operand.layout));
    return {reinterpret_cast<uint32_t*>(operand.address) + block * block_stride + row * block_words,
            block_stride};
  }

  void store_kv(const AttentionShape& shape, const KvRun& run, size_t kv_head,
                const AttentionInput& input) const {
    for (size_t row = 0; row < run.rows; ++row) {
      const auto store = [&](Matrix heads, std::byte* place) {
        kernels_.store_kv(heads.row(run.first_row + row) + kv_head * shape.head_size, shape.head_size,
                          shape.kv_format, place);
      };
      const size_t slot = run.first_slot + row;
      const auto page = HeadPage::holding(slot, kv_head, run.pages, shape);
      store(input.keys, page.key(slot));
      if (input.values) store(input.values, page.value(slot));
    }
  }

  Scratch& scratch(unsigned thread) const { return reinterpret_cast<Scratch*>(scratch_.data())[thread]; }

  const Kernels& kernels_;
  Mapping scratch_;
  bool after_product_ = false;
  std::atomic<double> matmul_ = 0;
  std::atomic<double> attention_ = 0;
  std::atomic<double> other_ = 0;
  WorkQueue queue_;  // Last, so that its threads stop before the rest is destroyed.
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Kernels& kernels, unsigned threads, Heartbeat& heartbeat) {
  return std::make_unique<CpuBackend>(kernels, threads, heartbeat);
}

}  // namespace noria::cpu
