#include "noria/machine.h"

#include <atomic>
#include <cstring>
#include <future>
#include <system_error>

#include "backend/cpu/kernels.h"
#include "base/clock.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/mapping.h"
#include "base/os.h"
#include "engine/device.h"
#include "memory/reader.h"

namespace noria {
namespace {

// Repeats work(thread) on each thread for about `seconds`, and returns the sum of its results per second.
template <class Work>
double measure_rate(unsigned threads, double seconds, const Work& work) {
  const double start = now();
  const auto repeat = [&](unsigned thread) {
    size_t count = work(thread);
    while (now() < start + seconds) count += work(thread);
    return count;
  };
  std::vector<std::future<size_t>> counts;
  try {
    for (unsigned thread = 0; thread < threads; ++thread)
      counts.push_back(std::async(std::launch::async, repeat, thread));
  } catch (const std::system_error& error) {
    fail("cannot start ", threads, " threads: ", error.what());
  }
  size_t total = 0;
  for (auto& count : counts) total += count.get();
  return static_cast<double>(total) / (now() - start);
}

// The first touch of a page is slow, and is not what is being measured.
Mapping touched_memory(size_t bytes) {
  Mapping memory(bytes);
  memset(memory.data(), 1, bytes);
  return memory;
}

Format format_named(const std::string& name) {
  const auto format = Format::named(name);
  if (!format) fail("there is no weight format called ", name);
  return *format;
}

}  // namespace

size_t available_memory() { return os::available_memory(); }
size_t resident_memory() { return os::resident_memory(); }
size_t peak_resident_memory() { return os::peak_resident_memory(); }
bool on_windows_mount(const std::filesystem::path& path) { return os::on_windows_mount(path); }

unsigned thread_count(unsigned threads) {
  constexpr unsigned most = 1024;
  if (threads > most) fail(threads, " threads is past the limit of ", most);
  return threads > 0 ? threads : os::usable_cores();
}

std::string instruction_set() { return cpu::choose_kernels().name; }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

double measure_disk(const std::vector<std::filesystem::path>& files, double seconds) {
  constexpr size_t piece = 8 * MiB;
  std::vector<std::pair<std::shared_ptr<File>, size_t>> pieces;
  File::allow_open(files.size());
  for (const auto& path : files) {
    const auto file = std::make_shared<File>(path);
    for (size_t offset = 0; offset < file->size(); offset += piece) pieces.emplace_back(file, offset);
  }
  if (pieces.empty()) fail("there is nothing to read in the files given");
  const Mapping memory = touched_memory(Reader::threads * piece);
  static std::atomic<size_t> reads = 0;  // Each measurement goes on to other places.
  return measure_rate(Reader::threads, seconds, [&](unsigned thread) {
    constexpr size_t prime_stride = 1'000'003;
    const auto& [file, offset] = pieces[reads++ * prime_stride % pieces.size()];
    const size_t bytes = std::min(piece, file->size() - offset);
    file->stream(offset, bytes, memory.data() + thread * piece);
    return bytes;
  });
}

double measure_memory(size_t bytes, unsigned threads, double seconds) {
  const cpu::Kernels& kernels = cpu::choose_kernels();
  threads = thread_count(threads);
  const size_t share = std::max(round_down(bytes / threads, 4 * KiB), 4 * KiB);
  const Mapping memory = touched_memory(share * threads);
  return measure_rate(threads, seconds, [&](unsigned thread) {
    kernels.exercise_memory(memory.data() + thread * share, share);
    return share;
  });
}

double measure_arithmetic(const std::string& format, unsigned threads, double seconds) {
  const cpu::Kernels& kernels = cpu::choose_kernels();
  const Format stored = format_named(format);
  return measure_rate(thread_count(threads), seconds,
                      [&](unsigned) { return kernels.exercise_arithmetic(stored, 100'000); });
}

std::optional<CardLimits> measure_card(const std::string& device, const std::string& format, double seconds) {
  const auto index = card_index(device);
  if (!index) return std::nullopt;
  const cuda::Search search = cuda::find_card(*index);
  if (!search.card && device == "auto") return std::nullopt;
  if (!search.card) fail("cannot use the device ", device, ": ", search.problem);
  return CardLimits{cuda::measure_bus(*search.card, seconds / 3),
                    cuda::measure_memory(*search.card, seconds / 3),
                    cuda::measure_arithmetic(*search.card, format_named(format), seconds / 3)};
}

}  // namespace noria
