#include "checkpoint/zip.h"

#include <algorithm>

#include "base/fail.h"
#include "checkpoint/json.h"
#include "formats/scalar.h"

namespace noria {
namespace {

// A record's signature, and the size of its fixed part.
struct Record {
  std::string_view signature;
  size_t bytes;

  bool starts(std::string_view text) const { return text.size() >= bytes && text.starts_with(signature); }
};

constexpr Record local_header{"PK\3\4", 30};
constexpr Record central_header{"PK\1\2", 46};
constexpr Record end_record{"PK\5\6", 22};
constexpr Record zip64_end_record{"PK\6\6", 56};
constexpr Record zip64_locator{"PK\6\7", 20};

size_t u16(std::string_view text, size_t at) { return load_unaligned<uint16_t>(text.data() + at); }
size_t u32(std::string_view text, size_t at) { return load_unaligned<uint32_t>(text.data() + at); }
size_t u64(std::string_view text, size_t at) { return load_unaligned<uint64_t>(text.data() + at); }

// Gives less where the file ends sooner.
std::string read_up_to(const File& file, size_t offset, size_t bytes) {
  std::string text(std::min(bytes, minus_or_zero(file.size(), offset)), '\0');
  file.read(offset, text.size(), text.data());
  return text;
}

std::string_view zip64_field(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view body = extra.substr(4, u16(extra, 2));
    if (u16(extra, 0) == 1) return body;
    extra.remove_prefix(4 + body.size());
  }
  return {};
}

}  // namespace

ZipDirectory::ZipDirectory(const File& file) : file_(file) {
  const Range range = locate_directory();
  if (range.offset > file.size() || range.bytes > file.size() - range.offset) damaged("end record");
  if (range.bytes > largest)
    fail(file.name(), " has a ZIP directory larger than the limit of ", format_size(largest));
  data_end_ = range.offset;
  directory_ = read_up_to(file, range.offset, range.bytes);
  for (std::string_view rest = directory_; !rest.empty();) entries_.push_back(take_entry(rest));
  if (entries_.empty()) damaged("directory");
  first_name_ = entries_.front().name;

  // The local headers are spread over the whole file, so let the disk fetch them together.
  for (const Entry& entry : entries_) file.expect(entry.header, local_header.bytes + entry.name.size());

  std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.name < b.name; });
  const auto twin = std::adjacent_find(entries_.begin(), entries_.end(),
                                       [](const Entry& a, const Entry& b) { return a.name == b.name; });
  if (twin != entries_.end()) fail(file.name(), " has two entries named ", excerpt(twin->name));
}

std::optional<ZipDirectory::Range> ZipDirectory::find(std::string_view name) const {
  const auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& other) { return other.name < name; });
  if (entry == entries_.end() || entry->name != name) return std::nullopt;
  if (!entry->plain) {
    fail(file_.name(), " has the compressed or encrypted entry ", excerpt(name),
         ", which cannot be read in place; save it again with torch.save or as safetensors");
  }
  // Padding makes the local header's extra field differ from the directory's.
  const std::string header = read_up_to(file_, entry->header, local_header.bytes + name.size());
  if (!local_header.starts(header) || u16(header, 26) != name.size() ||
      std::string_view(header).substr(local_header.bytes) != name) {
    damaged("header for " + excerpt(name));
  }
  const size_t offset = entry->header + header.size() + u16(header, 28);
  if (offset > data_end_ || entry->bytes > data_end_ - offset) damaged("size for " + excerpt(name));
  return Range{offset, entry->bytes};
}

ZipDirectory::Range ZipDirectory::locate_directory() const {
  constexpr size_t reach = zip64_locator.bytes + end_record.bytes + 0xffff;
  const std::string text = read_up_to(file_, minus_or_zero(file_.size(), reach), reach);
  const std::string_view tail = text;

  // The end record is the one whose comment runs to the end of the file.
  for (size_t at = tail.size(); at-- > 0;) {
    const std::string_view end = tail.substr(at);
    if (!end_record.starts(end) || end_record.bytes + u16(end, 20) != end.size()) continue;
    const std::string_view locator = tail.substr(minus_or_zero(at, zip64_locator.bytes));
    if (!zip64_locator.starts(locator)) return {u32(end, 16), u32(end, 12)};
    const std::string wide = read_up_to(file_, u64(locator, 8), zip64_end_record.bytes);
    if (!zip64_end_record.starts(wide)) damaged("end record");
    return {u64(wide, 48), u64(wide, 40)};
  }
  fail(file_.name(), " is truncated: it does not end with a ZIP directory; download it again");
}

ZipDirectory::Entry ZipDirectory::take_entry(std::string_view& rest) const {
  if (!central_header.starts(rest)) damaged("directory");
  const size_t name_bytes = u16(rest, 28);
  const size_t extra_bytes = u16(rest, 30);
  const size_t record_bytes = central_header.bytes + name_bytes + extra_bytes + u16(rest, 32);
  if (record_bytes > rest.size()) damaged("directory");

  // The ZIP64 field holds only the numbers that do not fit in 32 bits, in this order.
  std::string_view wide = zip64_field(rest.substr(central_header.bytes + name_bytes, extra_bytes));
  const auto number = [&](size_t at) {
    if (u32(rest, at) != 0xffffffff) return u32(rest, at);
    if (wide.size() < 8) damaged("directory");
    const size_t value = u64(wide, 0);
    wide.remove_prefix(8);
    return value;
  };
  const size_t bytes = number(24);
  const size_t stored_bytes = number(20);
  const size_t header = number(42);

  const bool encrypted = (u16(rest, 8) & 1) != 0;
  const bool compressed = u16(rest, 10) != 0;
  const Entry entry{rest.substr(central_header.bytes, name_bytes), header, bytes, !encrypted && !compressed};
  if (header > data_end_ || (entry.plain && bytes != stored_bytes)) damaged("directory");
  rest.remove_prefix(record_bytes);
  return entry;
}

void ZipDirectory::damaged(std::string_view part) const {
  fail(file_.name(), " has a bad ZIP ", part, "; download it again");
}

}  // namespace noria
