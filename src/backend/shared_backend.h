#pragma once

#include <memory>

#include "backend/backend.h"

namespace noria {

// The most rows that the CPU may be given, and the memory on either side in which its results wait.
constexpr size_t most_shared_rows = 64;
constexpr size_t shared_result_bytes = 4 * MiB;

// Works on `card`, except that `cpu` multiplies the tiles that are not there whenever a product has at most
// `cpu_rows` rows. A few activations then cross the bus instead of the weights.
std::unique_ptr<Backend> share_products(std::unique_ptr<Backend> card, std::unique_ptr<Backend> cpu,
                                        size_t cpu_rows);

// The most rows, as a power of two, for which that is faster. Rounding keeps it steady between measurements.
size_t rows_faster_on_cpu(double bus_bytes_per_s, double memory_bytes_per_s, double operations_per_s,
                          Format format);

}  // namespace noria
