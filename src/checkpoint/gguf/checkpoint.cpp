#include "checkpoint/gguf/checkpoint.h"

#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/generation.h"
#include "checkpoint/gguf/translation.h"

namespace noria {

std::optional<GgufCheckpoint> GgufCheckpoint::open(const std::filesystem::path& path, bool needs_weights) {
  const auto first = find_gguf(path);
  if (!first) return std::nullopt;
  std::vector<GgufHeader> parts = read_gguf_parts(*first);
  Tensors tensors;
  std::vector<std::string> whole_files;
  for (GgufHeader& part : parts) {
    const File& file = part.file();
    if (file.size() >= part.whole_size()) {
      whole_files.push_back(std::filesystem::absolute(file.name()).string());
    } else if (needs_weights) {
      fail(file.name(), " is truncated: it has ", file.size(), " of ", part.whole_size(),
           " bytes; download it again");
    }
    for (auto& [name, tensor] : part.tensors) add_tensor(name, std::move(tensor), tensors);
  }
  Stock stock = Stock::of_gguf(*first, std::move(tensors));
  Json config = translate_gguf(parts.front(), stock);
  config.update(gguf_generation(parts.front()));
  return GgufCheckpoint{*first, Config::parse(json_text(config), first->string()), std::move(stock),
                        std::move(whole_files)};
}

}  // namespace noria
