#include "checkpoint/gguf/files.h"

#include <fnmatch.h>

#include <iomanip>
#include <set>

namespace noria {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_parts = 4096;

bool is_part(const fs::path& path) {
  const std::string number = "[0-9][0-9][0-9][0-9][0-9]";
  return fnmatch(concat("*-", number, "-of-", number, ".gguf").c_str(), path.filename().c_str(), 0) == 0;
}

// Links are not followed, since the hub's cache keeps the names only in its links.
fs::path part_beside(const fs::path& part, size_t index) {
  constexpr std::string_view ending = "00001-of-00002.gguf";
  std::string name = part.string();
  return name.replace(name.size() - ending.size(), 5, concat(std::setfill('0'), std::setw(5), index + 1));
}

// A part that was merged or renamed by hand may have a name that its header belies.
fs::path first_part(const fs::path& path) {
  if (!is_part(path) || path == part_beside(path, 0)) return path;
  return GgufHeader(path).settings().index("split.no", 0) > 0 ? part_beside(path, 0) : path;
}

std::optional<fs::path> only_model_in(const fs::path& folder) {
  std::set<fs::path> models;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const bool is_projector = entry.path().filename().string().find("mmproj") != std::string::npos;
    if (is_projector || !entry.is_regular_file(error) || !GgufHeader::starts(File(entry.path()))) continue;
    models.insert(first_part(entry.path()));
  }
  if (models.empty()) return std::nullopt;
  if (models.size() == 1) return *models.begin();
  Json names = Json::array();
  for (const fs::path& model : models) names.push_back(model.filename().string());
  fail(folder.string(), " holds ", models.size(), " GGUF models; give the file of one: ", excerpt(names));
}

}  // namespace

std::optional<fs::path> find_gguf(const fs::path& path) {
  if (fs::is_directory(path)) return fs::exists(path / "config.json") ? std::nullopt : only_model_in(path);
  if (!fs::exists(path)) return std::nullopt;
  const File file(path);
  refuse_lfs_pointer(file);
  if (!GgufHeader::starts(file))
    fail(file.name(),
         " is a file, but not a GGUF; give one, or the folder that holds config.json and the weights");
  return first_part(path);
}

std::vector<GgufHeader> read_gguf_parts(const fs::path& first) {
  const auto lacks = [&](const fs::path& part) {
    if (!fs::exists(part)) fail(part.string(), " is missing; it is a part of a split GGUF model");
  };
  lacks(first);
  std::vector<GgufHeader> parts;
  parts.emplace_back(first);
  const Config settings = parts.front().settings();
  const size_t count = settings.index("split.count", 1);
  if (count <= 1) return parts;
  if (count > most_parts) settings.refuse("split.count", concat("over the limit of ", most_parts));
  if (!is_part(first)) {
    fail(first.string(), " is one of ", count,
         " parts of a model, which must lie together under names that end like -00001-of-00002.gguf");
  }

  File::allow_open(count);
  size_t tensors = 0;
  for (size_t index = 0; index < count; ++index) {
    const fs::path path = part_beside(first, index);
    lacks(path);
    if (index > 0) parts.emplace_back(path);
    const Config own = parts.back().settings();
    if (own.index("split.no", count) != index || own.index("split.count", 0) != count)
      fail(path.string(), " is not part ", index + 1, " of ", count, ", going by its header");
    tensors += parts.back().tensors.size();
    if (tensors > GgufHeader::most_tensors)
      fail(first.string(), " and its parts hold more than the limit of ", GgufHeader::most_tensors,
           " tensors");
  }
  if (settings.index("split.tensors.count", tensors) != tensors)
    settings.refuse("split.tensors.count", concat("but its parts hold ", tensors));
  return parts;
}

}  // namespace noria
