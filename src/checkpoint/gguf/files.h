#pragma once

#include "checkpoint/gguf/header.h"

namespace noria {

// The GGUF file that a path stands for, which for a split model is its first part. Empty for a folder that
// has a config.json or no GGUF file. Refuses any other file, and a folder of several models.
std::optional<std::filesystem::path> find_gguf(const std::filesystem::path& path);

// The headers of a model's parts, from the first.
std::vector<GgufHeader> read_gguf_parts(const std::filesystem::path& first);

}  // namespace noria
