#include <future>

#include "base/clock.h"
#include "base/os.h"
#include "compress/converter.h"
#include "compress/output_file.h"
#include "compress/shards.h"
#include "memory/budget.h"
#include "noria/machine.h"

namespace noria {
namespace {

// Noria's own code, what it keeps about each tensor, and each converter's stack and heap.
constexpr size_t library_bytes = 6 * MiB;
constexpr size_t tensor_record_bytes = 2 * KiB;
constexpr size_t thread_bytes = 512 * KiB;

constexpr size_t extra_converters = 2;
constexpr size_t largest_piece = 64 * MiB;

// With little left to flush at any time, a stop never waits long for the disk.
constexpr size_t flush_period = 32 * MiB;

}  // namespace

struct Compressor::Parts {
  std::vector<Shard> shards;
  CompressedCopy copy;
  Buffers buffers;
  unsigned threads = 0;
  size_t converters = 0;

  void fit_into(const Options& options) {
    size_t fixed = options.host_bytes + library_bytes;
    size_t wanted_result = 0;
    for (const Shard& shard : shards) {
      fixed += shard.conversions.size() * tensor_record_bytes;
      for (const Conversion& conversion : shard.conversions) {
        buffers.make_room_for(conversion);
        if (conversion.transposes)
          wanted_result = std::max(wanted_result, conversion.rows() * conversion.row_bytes());
      }
    }
    const size_t memory = options.memory > 0 ? options.memory : Budget::default_for(os::available_memory());
    const size_t each = buffers.footprint() + thread_bytes;
    if (memory < fixed + each) {
      fail("a memory budget of ", format_size(memory),
           " is too small to compress this model; the least that will do is ", divide_up(fixed + each, MiB),
           "M");
    }
    threads = thread_count(options.threads);
    converters = std::min(threads + extra_converters, (memory - fixed) / each);
    // Memory comes in whole huge pages.
    const size_t spare = round_down((memory - fixed) / converters - each, Mapping::huge_page);

    buffers.result = std::max(buffers.result, std::min({wanted_result, largest_piece, spare}));
  }

  std::vector<Piece> pieces_of(const Shard& shard, size_t offset) const {
    std::vector<Piece> pieces;
    for (const Conversion& conversion : shard.conversions) {
      const size_t step = buffers.piece_rows(conversion);
      for (size_t matrix = 0; matrix < conversion.matrices; ++matrix) {
        for (size_t row = 0; row < conversion.rows(); row += step) {
          pieces.push_back({&conversion, matrix, row, std::min(step, conversion.rows() - row), offset});
          offset += pieces.back().rows * conversion.row_bytes();
        }
      }
    }
    return pieces;
  }
};

CompressedCopy plan_copy(const std::filesystem::path& folder, Level level, const std::string& family) {
  Recipe recipe(folder, level, family, Recipe::Weights::optional);
  return describe_copy(deal_into_shards(std::move(recipe.conversions)), recipe.quantization_config);
}

Compressor::Compressor(const std::filesystem::path& folder, Level level, const Options& options)
    : parts_(std::make_unique<Parts>()) {
  Recipe recipe(folder, level, options.family, Recipe::Weights::required);
  parts_->shards = deal_into_shards(std::move(recipe.conversions));
  parts_->copy = describe_copy(parts_->shards, recipe.quantization_config);
  parts_->fit_into(options);
}

Compressor::~Compressor() {
  parts_.reset();
  os::trim_heap();  // An engine that follows has the same budget.
}

const CompressedCopy& Compressor::copy() const { return parts_->copy; }

void Compressor::write(size_t file, const std::filesystem::path& folder,
                       const std::function<void(double)>& listener) const {
  const Shard& shard = parts_->shards.at(file);
  const CompressedFile& summary = parts_->copy.files[file];
  OutputFile output(folder / summary.name);
  const std::string header = shard.header();
  output.write(0, header.data(), header.size());
  const std::vector<Piece> pieces = parts_->pieces_of(shard, header.size());

  Crew crew(parts_->threads);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      Converter converter(parts_->buffers, crew);
      for (size_t index = next++; index < pieces.size() && !crew.stopping; index = next++) {
        const size_t offset = pieces[index].offset;
        const std::span<const std::byte> result = converter.convert(pieces[index]);
        if (crew.stopping) return;
        output.write(offset, result.data(), result.size());
        if (offset / flush_period != (offset + result.size()) / flush_period) output.flush();
      }
    } catch (...) {
      crew.stopping = true;
      throw;
    }
  };

  std::vector<std::future<void>> workers;  // Each waits for its thread as it is destroyed.
  try {
    const size_t count = std::min(parts_->converters, pieces.size());
    try {
      while (workers.size() < count) workers.push_back(std::async(std::launch::async, work));
    } catch (const std::system_error& error) {
      fail("cannot start ", count, " threads: ", error.what());
    }
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(Heartbeat::period) != std::future_status::ready) {
        if (listener) listener(static_cast<double>(crew.weights_done) / static_cast<double>(summary.weights));
      }
      worker.get();
    }
  } catch (...) {
    crew.stopping = true;
    throw;
  }
  for (const Conversion& conversion : shard.conversions) {
    for (const Extent& extent : conversion.source.extents) extent.file->check_unchanged();
  }
  output.commit();
}

double measure_compression(Level level) {
  constexpr size_t count = 4096;
  constexpr double seconds = 0.02;
  std::vector<uint16_t> stored(count);
  for (size_t i = 0; i < count; ++i) stored[i] = Bf16::encode(std::sin(static_cast<float>(i)));
  const WeightView row = WeightView::dense(Format::of<Bf16>(), Layout::output_major, 1, count,
                                           reinterpret_cast<const std::byte*>(stored.data()));
  std::vector<float> values(count);
  std::vector<std::byte> result(usual_format(level).row_bytes(count));
  const double start = now();
  double weights = 0;
  while (now() < start + seconds) {
    row.decode_row(0, values.data());
    encode(usual_format(level), values, result.data());
    weights += count;
  }
  return weights / (now() - start);
}

}  // namespace noria
