#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.h"
#include "checkpoint/json_members.h"

namespace noria {
namespace {

constexpr size_t length_bytes = 8;

size_t header_length(const File& file) {
  uint64_t length = 0;
  file.read(0, std::min(length_bytes, file.size()), &length);
  if (length > largest_json) {
    fail(file.name(), " is not a safetensors file, or its header is larger than the limit of ",
         format_size(largest_json));
  }
  if (length_bytes + length > file.size())
    fail(file.name(), " is truncated inside its header; download it again");
  return length;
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

}  // namespace

void read_safetensors(const std::shared_ptr<const File>& file, Tensors& tensors) {
  const size_t length = header_length(*file);
  const size_t data_start = length_bytes + length;
  std::vector<std::pair<size_t, size_t>> ranges;
  const auto add = [&](const std::string& name, const Json& entry) {
    if (name == "__metadata__") return;
    if (!is_tensor_entry(entry)) fail(file->name(), " has a bad header: see its entry ", excerpt(name));
    const auto range = entry["data_offsets"].get<std::array<size_t, 2>>();
    StoredTensor tensor{file, entry["dtype"].get<std::string>(), entry["shape"].get<std::vector<size_t>>(),
                        data_start + range[0], range[1] - range[0]};
    ranges.emplace_back(tensor.offset, tensor.bytes);
    add_tensor(name, std::move(tensor), tensors);
  };
  read_json_members(*file, length_bytes, length, "the header of " + file->name(), "", add);
  check_coverage(*file, data_start, std::move(ranges));
}

void SafetensorsHeader::add(const std::string& name, std::string_view type, const std::vector<size_t>& shape,
                            size_t bytes) {
  entries_[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end_, end_ + bytes}}};
  end_ += bytes;
}

std::string SafetensorsHeader::bytes() const {
  std::string text = std::string(length_bytes, '\0') + entries_.dump();
  text.resize(round_up(text.size(), File::block), ' ');
  const uint64_t length = text.size() - length_bytes;
  memcpy(text.data(), &length, sizeof length);
  return text;
}

}  // namespace noria
