#include "backend/cuda/paged_attention.h"
#include "backend/cuda/pipeline.h"
#include "backend/cuda/products.h"

namespace noria::cuda {
namespace {

// Queues every operation on one stream. Only tiles travel on another.
class CudaBackend final : public Backend {
 public:
  CudaBackend(const Card& card, const Sizes& sizes, Heartbeat& heartbeat)
      : stream_(card.index),
        memory_(sizes, stream_),
        tables_(memory_, stream_),
        products_(card, sizes, memory_, stream_),
        attention_(sizes, memory_, tables_, stream_),
        pipeline_(card.index, sizes, memory_, stream_, heartbeat) {}
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { pipeline_.abandon(); }

  Buffer allocate(size_t bytes) override { return memory_.allocate(bytes); }
  Buffer allocate_page(size_t bytes) override { return memory_.allocate_page(bytes); }
  size_t device_page_bytes() const override { return memory_.slab_bytes_held(); }

  std::shared_ptr<void> pin(std::byte* start, size_t bytes) override {
    return cuda::pin(stream_.card(), start, bytes);
  }

  WeightView keep(Tile tile, std::byte* room) override { return pipeline_.keep(std::move(tile), room); }

  void upload(std::span<const float> values, Matrix destination) override {
    copy_rows(destination, values.data(), destination.columns);
  }

  Matrix fetch(Matrix source) override {
    finish();
    fetched_.resize(source.rows * source.columns);
    const Matrix host{fetched_.data(), source.rows, source.columns, source.columns};
    copy_rows(host, source.address, source.stride);
    stream_.synchronize();
    return host;
  }

  void keep_rows(Matrix matrix, std::vector<size_t> rows) override {
    tables_.clear();
    cuda::keep_rows(stream_, matrix, tables_.write(rows), rows.size());
  }

  void add(Matrix sum, Matrix addend) override { cuda::add(stream_, sum, addend); }

  void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) override {
    tables_.clear();
    cuda::mix_rows(stream_, source, tables_.write(picks), picks.size() / output.rows, output);
  }

  void copy_heads(Heads source, Heads destination) override {
    cuda::copy_heads(stream_, source, destination);
  }

  void norm(Heads input, NormKind kind, float epsilon, Matrix scale, Matrix bias, Heads output) override {
    cuda::norm(stream_, input, kind, epsilon, scale.address, bias.address, output);
  }

  void activate(Matrix values, Activation activation, Matrix factors, Matrix output) override {
    cuda::activate(stream_, values, activation, factors, output);
  }

  void rotate(Heads heads, Pairing pairing, Matrix angles) override {
    cuda::rotate(stream_, heads, pairing, angles);
  }

  Operand pack(Matrix input, const WeightView& weight, const Buffer& room) override {
    return products_.pack(input, weight, room);
  }

  void multiply(Operand input, Tile tile, Matrix output) override {
    const size_t first_input = tile.first_input();
    pipeline_.run(std::move(tile),
                  [&](const WeightView& weight) { products_.multiply(input, weight, first_input, output); });
  }

  void multiply_heads(Heads input, Tile tile, HeadWeights weights, Heads output) override {
    pipeline_.run(std::move(tile), [&](const WeightView& weight) {
      products_.multiply_heads(input, weight, weights, output);
    });
  }

  void multiply_floats(const FloatProduct& product) override { products_.multiply(product); }

  void multiply_back(Matrix output_gradient, Tile tile, const Buffer& room, Matrix input_gradient) override {
    pipeline_.run(std::move(tile), [&](const WeightView& weight) {
      products_.multiply_back(output_gradient, weight, room, input_gradient);
    });
  }

  void step_back(const RowStep& step) override { cuda::step_back(stream_, step); }

  void attend_back(AttentionBack work) override {
    size_t first_row = 0;
    for (const size_t length : work.lengths) {
      for (size_t head = 0; head < work.shape.kv_heads; ++head) {
        noria::attend_back(work, first_row, length, head, work.room, AttentionBack::card_queries,
                           [&](const auto& step) { this->run(step); });
      }
      first_row += length;
    }
  }

  void attend(const AttentionShape& shape, std::vector<KvRun> runs, const AttentionInput& input,
              Matrix output) override {
    attention_.attend(shape, runs, input, output);
  }

  void attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs, KvWindow window,
                        const AttentionInput& input, Matrix output) override {
    attention_.attend_to_window(shape, runs, window, input, output);
  }

  void recur(const RecurrentShape& shape, std::vector<KvRun> runs, const RecurrentInput& input,
             Matrix output) override {
    attention_.recur(shape, runs, input, output);
  }

  void settle(const AttentionShape& shape, std::span<const Buffer> pages,
              std::vector<Displaced> tokens) override {
    attention_.settle(shape, pages, tokens);
  }

  void copy(const Buffer& source, const Buffer& destination, size_t bytes) override {
    stream_.copy(destination.get(), source.get(), bytes);
    if (memory_.is_on_host(destination)) stream_.synchronize();
  }

  void transfer(const std::byte* source, std::byte* destination, size_t bytes) override {
    stream_.copy(destination, source, bytes);
    stream_.synchronize();
  }

  bool help() override { return pipeline_.help(); }
  void finish() override { pipeline_.finish(); }
  void abandon() noexcept override { pipeline_.abandon(); }
  BusyTime busy_time() const override { return pipeline_.waits(); }

 private:
  void run(const FloatProduct& product) { multiply_floats(product); }
  void run(const SoftmaxBack& step) { softmax_back(stream_, step); }

  void copy_rows(Matrix destination, const float* source, size_t source_stride) {
    check(cudaMemcpy2DAsync(destination.address, destination.stride * sizeof(float), source,
                            source_stride * sizeof(float), destination.columns * sizeof(float),
                            destination.rows, cudaMemcpyDefault, stream_.get()),
          "copy rows");
  }

  Stream stream_;
  Memory memory_;
  TableWriter tables_;
  Products products_;
  PagedAttention attention_;
  Pipeline pipeline_;
  std::vector<float> fetched_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Card& card, const Sizes& sizes, Heartbeat& heartbeat) {
  return std::make_unique<CudaBackend>(card, sizes, heartbeat);
}

}  // namespace noria::cuda
