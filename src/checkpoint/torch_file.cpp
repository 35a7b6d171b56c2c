#include "checkpoint/torch_file.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "checkpoint/json.h"
#include "checkpoint/state_dict.h"
#include "checkpoint/zip.h"

namespace noria {
namespace {

[[noreturn]] void refuse_storage(const File& file, std::string_view key, std::string_view why) {
  fail(file.name(), " is damaged: its storage ", excerpt(key), " ", why, "; download it again");
}

void check_byte_order(const File& file, ZipDirectory::Range record) {
  std::string order(std::min<size_t>(record.bytes, 16), '\0');
  file.read(record.offset, order.size(), order.data());
  if (order != "little")
    fail(file.name(), " has the byte order ", excerpt(order), ", but Noria reads only little-endian files");
}

// One folder, of any name, holds data.pkl and an entry data/KEY for each storage.
void read_archive(const std::shared_ptr<const File>& file, Tensors& tensors) {
  const ZipDirectory zip(*file);
  const std::string folder(zip.first_name().substr(0, zip.first_name().find('/') + 1));
  const auto header = zip.find(folder + "data.pkl");
  if (!header) fail(file->name(), " is not a PyTorch file: it is a ZIP archive without data.pkl");
  if (const auto record = zip.find(folder + "byteorder")) check_byte_order(*file, *record);

  const Pickle pickle(*file, header->offset, header->offset + header->bytes, is_state_dict_global);
  const auto add = [&](const std::string& name, StoredTensor tensor, const TorchStorage& storage) {
    const auto data = zip.find(folder + "data/" + std::string(storage.key));
    if (!data) refuse_storage(*file, storage.key, "is missing");
    if (data->bytes < storage.bytes) refuse_storage(*file, storage.key, "has the wrong size");
    tensor.file = file;
    tensor.offset += data->offset;
    add_tensor(name, std::move(tensor), tensors);
  };
  read_state_dict(pickle, file->name(), add);
}

struct LegacyStorage {
  TorchStorage declared;
  size_t offset = 0;  // Of its data. 0 until it is known.
};

using LegacyStorages = std::map<std::string_view, LegacyStorage>;

// The storages follow the list of their keys, in its order, each after a count of its elements.
void place_storages(const File& file, const Pickle& keys, LegacyStorages& storages) {
  constexpr size_t count_bytes = sizeof(uint64_t);
  size_t end = keys.end();
  for (const Pickle::Value& item : keys.items(keys.root())) {
    const std::string_view key = keys.text(item);
    const auto found = storages.find(key);
    if (found == storages.end()) refuse_storage(file, key, "belongs to no tensor");
    LegacyStorage& storage = found->second;
    if (storage.offset != 0) refuse_storage(file, key, "is listed twice");
    storage.offset = end + count_bytes;
    if (__builtin_add_overflow(storage.offset, storage.declared.bytes, &end) || end > size_t{1} << 62)
      refuse_storage(file, key, "has the wrong size");
    if (end <= file.size()) file.expect(storage.offset - count_bytes, count_bytes);
  }
  if (end > file.size())
    fail(file.name(), " is truncated: it has ", file.size(), " of ", end, " bytes; download it again");

  for (const auto& [key, storage] : storages) {
    if (storage.offset == 0) refuse_storage(file, key, "is missing");
    uint64_t elements = 0;
    file.read(storage.offset - count_bytes, count_bytes, &elements);
    if (elements != storage.declared.elements) refuse_storage(file, key, "has the wrong size");
  }
}

// Five pickles come first: a magic number, a version, facts about the writer, the state dict and its keys.
void read_legacy(const std::shared_ptr<const File>& file, Tensors& tensors) {
  constexpr std::string_view magic_number = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr int64_t known_version = 1001;
  const auto pickle_at = [&](size_t offset) {
    return Pickle(*file, offset, file->size(), is_state_dict_global);
  };
  const Pickle magic = pickle_at(0);
  if (magic.text(magic.root()) != magic_number) fail(file->name(), " is a pickle, but not a PyTorch file");
  const Pickle version = pickle_at(magic.end());
  if (version.root().kind != Pickle::Kind::integer || version.root().number != known_version)
    fail(file->name(), " is not in version ", known_version, " of PyTorch's older format");

  // As torch.load does, pass over the facts: this format is little-endian whatever wrote it.
  const Pickle state = pickle_at(pickle_at(version.end()).end());

  // A storage's place depends on the sizes of those before it, and only the tensors tell them.
  LegacyStorages storages;
  read_state_dict(state, file->name(), [&](const auto&, const auto&, const TorchStorage& storage) {
    const LegacyStorage& first = storages.try_emplace(storage.key, LegacyStorage{storage}).first->second;
    if (first.declared.bytes != storage.bytes) refuse_storage(*file, storage.key, "has two sizes");
  });
  place_storages(*file, pickle_at(state.end()), storages);
  const auto add = [&](const std::string& name, StoredTensor tensor, const TorchStorage& storage) {
    tensor.file = file;
    tensor.offset += storages.at(storage.key).offset;
    add_tensor(name, std::move(tensor), tensors);
  };
  read_state_dict(state, file->name(), add);
}

}  // namespace

void read_torch_file(const std::shared_ptr<const File>& file, Tensors& tensors) {
  std::array<char, 4> bytes{};
  if (file->size() < bytes.size()) fail(file->name(), " is truncated inside its header; download it again");
  file->read(0, bytes.size(), bytes.data());
  const std::string_view start(bytes.data(), bytes.size());
  if (start == "PK\3\4") return read_archive(file, tensors);
  if (start.starts_with('\x80')) return read_legacy(file, tensors);
  fail(file->name(), " is not a PyTorch file");
}

}  // namespace noria
