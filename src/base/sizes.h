#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace noria {

static_assert(sizeof(size_t) == 8, "model files need 64-bit sizes");

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
constexpr size_t GiB = 1024 * MiB;

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }
constexpr size_t round_down(size_t value, size_t unit) { return value / unit * unit; }
constexpr size_t minus_or_zero(size_t value, size_t taken) { return value > taken ? value - taken : 0; }

// For example "1.5 GiB".
std::string format_size(size_t bytes);

}  // namespace noria
