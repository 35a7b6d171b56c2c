#include "engine/saved_prefix.h"

#include <fcntl.h>

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/writable_file.h"
#include "noria/machine.h"

namespace noria {
namespace {

struct Header {
  std::array<char, 8> magic{'N', 'O', 'R', 'I', 'A', 'K', 'V', '\n'};
  uint64_t version = 1;
  uint64_t fingerprint = 0;
  uint64_t length = 0;
};

// Each step is a bijection, so no change to a single word goes unnoticed.
uint64_t hash(uint64_t state, std::span<const std::byte> bytes) {
  for (size_t i = 0; i < bytes.size(); i += sizeof state) {
    uint64_t word = 0;
    i + sizeof word <= bytes.size() ? memcpy(&word, &bytes[i], sizeof word)
                                    : memcpy(&word, &bytes[i], bytes.size() - i);
    state = std::rotl((state ^ word) * 0x9e3779b97f4a7c15, 29);
  }
  return state;
}

uint64_t fingerprint_of(const Blueprint& blueprint) {
  std::string text =
      concat(NORIA_VERSION, " ", instruction_set(), " ", blueprint.plan.card, " ", blueprint.model.family,
             " ", blueprint.model.context, " ", blueprint.config.dump());
  auto files = blueprint.catalogue.stock.files();
  if (blueprint.adapter) {
    text += blueprint.adapter->config().dump();
    files.push_back(blueprint.adapter->file());
  }
  for (const auto& file : files) {
    text += concat(" ", file->size(), " ", file->modified());
    // Two tunings of one model may have the same sizes and times.
    constexpr size_t samples = 64;
    std::string sample(std::min<size_t>(256, file->size() / samples), '\0');
    for (size_t i = 0; i < samples; ++i) file->expect(file->size() / samples * i, sample.size());
    for (size_t i = 0; i < samples; ++i) {
      file->read(file->size() / samples * i, sample.size(), sample.data());
      text += sample;
    }
  }
  return hash(0, std::as_bytes(std::span(text)));
}

}  // namespace

void SavedPrefix::append(const std::filesystem::path& path, const Blueprint& blueprint,
                         std::span<const Token> tokens, const KvCache& sequence) {
  const WritableFile file(path, O_CREAT, 0600);
  size_t offset = std::filesystem::file_size(path);
  uint64_t checksum = 0;
  const auto write = [&](std::span<const std::byte> bytes) {
    file.write(std::exchange(offset, offset + bytes.size()), bytes);
    checksum = hash(checksum, bytes);
  };
  const Header header{.fingerprint = fingerprint_of(blueprint), .length = tokens.size()};
  write(std::as_bytes(std::span(&header, 1)));
  write(std::as_bytes(tokens));
  sequence.save(write);
  file.write(offset, std::as_bytes(std::span(&checksum, 1)));
  file.flush();
}

SavedPrefix::SavedPrefix(const std::filesystem::path& path, size_t offset, const Blueprint& blueprint)
    : file_(path), offset_(offset) {
  Header header;
  read(std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic != Header().magic) fail("the KV in ", file_.name(), " is damaged");
  if (header.version != Header().version || header.fingerprint != fingerprint_of(blueprint))
    fail("the KV in ", file_.name(), " is of another model, adapter, context, device or version of Noria");
  if (header.length == 0 || header.length > blueprint.plan.model_context)
    fail("the KV in ", file_.name(), " is damaged");
  if (header.length > blueprint.plan.context)
    fail("the KV in ", file_.name(), " is too long for this memory budget");
  tokens_.resize(header.length);
  read(std::as_writable_bytes(std::span(tokens_)));
}

void SavedPrefix::read(KvCache& sequence, size_t room) {
  sequence.load(tokens_.size(), room, [this](std::span<std::byte> bytes) { read(bytes); });
  uint64_t expected = 0;
  file_.read(offset_, sizeof expected, &expected);
  if (checksum_ != expected) fail("the KV in ", file_.name(), " is damaged");
}

void SavedPrefix::read(std::span<std::byte> bytes) {
  constexpr size_t ahead = 8 * MiB;
  if (offset_ / ahead != (offset_ + bytes.size()) / ahead)
    file_.expect(round_up(offset_ + 1, ahead), 2 * ahead);
  file_.read(std::exchange(offset_, offset_ + bytes.size()), bytes.size(), bytes.data());
  checksum_ = hash(checksum_, bytes);
}

}  // namespace noria
