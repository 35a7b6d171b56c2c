#include "random_weight.h"

#include <bit>
#include <cmath>

#include "support.h"

namespace noria::testing {
namespace {

std::string noise(size_t bytes, std::mt19937& random) {
  std::string text(bytes, '\0');
  for (char& byte : text) byte = static_cast<char>(random());
  return text;
}

// Random bytes seldom make sound scales, so blocks are drawn until some do.
template <class Stored>
const std::vector<std::string>& sound_blocks() {
  static std::vector<std::string> blocks;
  std::mt19937 random(1);
  while (blocks.size() < 37) {
    const std::string block = noise(Stored::block_bytes[0] + 1, random);
    const auto* start = reinterpret_cast<const std::byte*>(block.data());
    WeightView view =
        WeightView::dense(Format::of<Stored>(), Layout::output_major, 1, Stored::block_values, start);
    view.planes[1].start = start + Stored::block_bytes[0];
    std::array<float, Stored::block_values> values{};
    view.decode_row(0, values.data());
    const auto within = [&](float bound) {
      return std::all_of(values.begin(), values.end(), [&](float x) { return std::abs(x) < bound; });
    };
    if (within(3) && !within(0.7F)) blocks.push_back(block);
  }
  return blocks;
}

}  // namespace

RandomWeight::RandomWeight(Format format, Layout layout, size_t rows, size_t columns, size_t variant)
    : view_{format, layout, rows, columns, {}} {
  if (format.is_plain())
    add_plane(encode(format, random_floats(rows * columns, 2)), {format.row_bytes(columns)});
  if (format.is_packed()) add_packed(variant);
  format.visit([&]<class Stored>(Stored) {
    if constexpr (BlockFormat<Stored>) add_blocks<Stored>();
  });
  if (format != Format::of<Fp8>()) return;
  std::mt19937 random(2);
  std::string codes = noise(rows * columns, random);
  for (char& code : codes) code = static_cast<char>((code & 0x7f) == 0x7f ? 0 : code);
  add_plane(codes, {columns});
  view_.scales = {variant % 2 == 0 ? Scales::Type::f32 : Scales::Type::bf16,
                  std::array{128U, Scales::all_columns, 32U}[variant % 3]};
  add_scales({divide_up(columns, view_.scales.columns) * view_.scales.value_bytes(),
              std::array{128U, 1U, 24U}[variant % 3]},
             1.0F / 256);
}

std::vector<float> RandomWeight::values() const {
  std::vector<float> all(view_.rows * view_.columns);
  std::vector<float> row(view_.columns);
  for (size_t i = 0; i < view_.rows; ++i) {
    view_.decode_row(i, row.data());
    for (size_t j = 0; j < row.size(); ++j)
      all[view_.layout == Layout::output_major ? i * view_.columns + j : j * view_.rows + i] = row[j];
  }
  return all;
}

void RandomWeight::add_plane(const std::string& bytes, Pitch pitch) {
  planes_.at(plane_count_) = "?" + bytes;
  view_.planes.at(plane_count_) = {reinterpret_cast<const std::byte*>(&planes_.at(plane_count_)[1]), pitch};
  ++plane_count_;
}

void RandomWeight::add_noise(Pitch pitch) {
  std::mt19937 random(plane_count_);
  add_plane(noise(pitch.bytes(view_.rows), random), pitch);
}

void RandomWeight::add_scales(Pitch pitch, float size) {
  const Scales::Type type = view_.scales.type;
  const Format format = type == Scales::Type::f32   ? Format::of<F32>()
                        : type == Scales::Type::f16 ? Format::of<F16>()
                                                    : Format::of<Bf16>();
  add_plane(encode(format, random_floats(pitch.bytes(view_.rows) / format.row_bytes(1), plane_count_, size)),
            pitch);
}

void RandomWeight::add_order(size_t count, Pitch pitch) {
  std::vector<uint32_t> groups(count);
  for (size_t i = 0; i < count; ++i) groups[i] = i * 7 / 3 % view_.packing.groups;
  add_plane({reinterpret_cast<const char*>(groups.data()), count * sizeof(uint32_t)}, pitch);
}

template <class Stored>
void RandomWeight::add_blocks() {
  const size_t row_blocks = view_.columns / Stored::block_values;
  const auto& blocks = sound_blocks<Stored>();
  for (size_t plane = 0; plane < Stored::block_bytes.size(); ++plane) {
    std::mt19937 random(3);
    std::string bytes;
    for (size_t i = 0; i < view_.rows * row_blocks; ++i)
      bytes +=
          blocks[random() % blocks.size()].substr(plane * Stored::block_bytes[0], Stored::block_bytes[plane]);
    add_plane(bytes, {row_blocks * Stored::block_bytes[plane]});
  }
}

void RandomWeight::add_packed(size_t variant) {
  const size_t rows = view_.rows;
  const size_t columns = view_.columns;
  const bool is_gptq = view_.format == Format::of<Gptq>() || view_.format == Format::of<GptqNibbles>();
  const bool is_general = view_.format == Format::of<Gptq>() || view_.format == Format::of<PackedIntegers>();
  const size_t choice = is_general ? variant : 0;
  const uint32_t group_rows = is_general ? 48 : 96;
  Packing& packing = view_.packing;
  if (view_.format == Format::of<Nf4>()) {
    const bool nested = variant % 2 == 1;
    const size_t block = size_t{1} << (packing.block_shift = 6);
    const auto sharing = static_cast<uint32_t>(block / std::gcd(block, columns));
    const Pitch pitch{sharing * columns / block * (nested ? 1 : 4), sharing};
    add_noise({columns / 2});
    nested ? add_noise(pitch) : add_scales(pitch, 1);
    add_scales({size_t{16} * 4, Pitch::all_rows}, 1);
    if (nested) add_scales({divide_up(rows * columns, block * Nf4::nested_blocks) * 4, Pitch::all_rows}, 0.5);
    if (nested) add_scales({size_t{256} * 4, Pitch::all_rows}, 1);
    packing.offset = 0.25;
  } else if (view_.format == Format::of<PackedIntegers>() || view_.format == Format::of<PackedNibbles>()) {
    view_.scales = {Scales::Type::bf16, 64};
    packing = {.bits = std::array<uint8_t, 3>{4, 8, 2}[choice % 3],
               .has_zeros = variant % 2 == 1,
               .has_order = choice % 4 >= 2,
               .groups = static_cast<uint32_t>(divide_up(columns, 64))};
    add_noise({columns * packing.bits / 8});
    add_scales({packing.groups * size_t{2}}, std::ldexp(1.5F, -packing.bits));
    if (packing.has_zeros) add_noise({packing.groups * size_t{4}, 32U / packing.bits});
    if (packing.has_order) add_order(columns, {columns * 4, Pitch::all_rows});
  } else {
    view_.scales.type = Scales::Type::f16;
    packing = {.bits = std::array<uint8_t, 4>{4, 3, 8, 2}[choice % 4],
               .zeros_less_one = variant % 2 == 0,
               .has_order = choice % 3 == 1,
               .groups = static_cast<uint32_t>(divide_up(rows, group_rows))};
    const auto by_group = [&](size_t bytes) {
      return packing.has_order ? Pitch{bytes * packing.groups, Pitch::all_rows} : Pitch{bytes, group_rows};
    };
    add_noise(is_gptq ? Pitch{columns * packing.bits * 4, 32} : Pitch{columns / 2});
    add_scales(by_group(columns * 2), std::ldexp(1.5F, -packing.bits));
    add_noise(by_group(columns * packing.bits / 8));
    if (packing.has_order) add_order(rows, {4});
  }
}

}  // namespace noria::testing
