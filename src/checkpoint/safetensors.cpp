#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "checkpoint/json.h"
#include "formats/scalar.h"

namespace noria {
namespace {

constexpr size_t length_bytes = 8;
constexpr size_t most_shards = 4096;

std::string read_header(const File& file) {
  constexpr std::string_view pointer = "version https://git-lfs";
  std::array<char, pointer.size()> start{};
  file.read(0, std::min(start.size(), file.size()), start.data());
  if (std::string_view(start.data(), start.size()) == pointer) {
    fail(file.name(), " is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
  const auto length = load_unaligned<uint64_t>(start.data());
  if (length > largest_json) {
    fail(file.name(), " is not a safetensors file, or its header is larger than the limit of ",
         format_size(largest_json));
  }
  if (length_bytes + length > file.size())
    fail(file.name(), " is truncated inside its header; download it again");
  std::string header(length, '\0');
  file.read(length_bytes, length, header.data());
  return header;
}

bool is_size_list(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_unsigned));
}

bool is_tensor_entry(const Json& entry) {
  if (!entry.contains("dtype") || !entry.contains("shape") || !entry.contains("data_offsets")) return false;
  const Json& range = entry["data_offsets"];
  return entry["dtype"].is_string() && is_size_list(entry["shape"]) && is_size_list(range) &&
         range.size() == 2 && range[0].get<size_t>() <= range[1].get<size_t>() &&
         range[1].get<size_t>() < (size_t{1} << 62);
}

// The format has no gaps or overlaps, so this also catches most damage to the offsets.
void check_coverage(const File& file, size_t data_start, std::vector<std::pair<size_t, size_t>> ranges) {
  std::sort(ranges.begin(), ranges.end());
  size_t end = data_start;
  for (const auto& [offset, bytes] : ranges) {
    if (offset != end) fail(file.name(), " has a bad header: tensors overlap or leave a gap at byte ", end);
    end += bytes;
  }
  if (end > file.size()) {
    fail(file.name(), " is truncated: it has ", file.size(), " of ", end, " bytes; download it again");
  }
  if (end < file.size())
    fail(file.name(), " has ", file.size() - end, " bytes that its header does not list");
}

bool stays_inside(const std::filesystem::path& name) {
  return !name.empty() && name.is_relative() && name.string().find('\0') == std::string::npos &&
         std::find(name.begin(), name.end(), "..") == name.end();
}

}  // namespace

std::vector<std::string> safetensors_files(const std::filesystem::path& folder) {
  const std::string single = "model.safetensors";
  const auto index_path = folder / (single + ".index.json");
  if (std::filesystem::exists(folder / single)) return {single};
  if (!std::filesystem::exists(index_path)) return {};

  const Json index = read_json_object(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty())
    fail(index_path.string(), " has no weight_map");
  std::set<std::string> names;
  for (const Json& name : *map) {
    if (!name.is_string() || !stays_inside(name.get<std::string>())) {
      fail(index_path.string(), " lists ", excerpt(name), ", which is not a file in the model's folder");
    }
    names.insert(name.get<std::string>());
  }
  if (names.size() > most_shards) fail(index_path.string(), " lists more than ", most_shards, " files");
  return {names.begin(), names.end()};
}

void read_safetensors(const std::filesystem::path& path, Tensors& tensors) {
  const auto file = std::make_shared<const File>(path);
  const std::string text = read_header(*file);
  const size_t data_start = length_bytes + text.size();
  const Json header = parse_json_object(text, "the header of " + file->name());

  std::vector<std::pair<size_t, size_t>> ranges;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    if (!is_tensor_entry(entry)) fail(file->name(), " has a bad header: see its entry ", excerpt(name));
    const auto range = entry["data_offsets"].get<std::array<size_t, 2>>();
    const auto [place, added] = tensors.try_emplace(
        name, StoredTensor{file, entry["dtype"].get<std::string>(), entry["shape"].get<std::vector<size_t>>(),
                           data_start + range[0], range[1] - range[0]});
    if (!added)
      fail("tensor ", excerpt(name), " is in both ", place->second.file->name(), " and ", file->name());
    ranges.emplace_back(place->second.offset, place->second.bytes);
  }
  check_coverage(*file, data_start, std::move(ranges));
}

}  // namespace noria
