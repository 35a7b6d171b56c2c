#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/sizes.h"

namespace noria {

// Never index or append to a null value: if that allocation fails, the value's destructor crashes.
using Json = nlohmann::json;

// Limits on a checkpoint's JSON. The largest published index, of 140,000 tensors, is under 16 MiB.
constexpr size_t largest_json = 32 * MiB;
constexpr size_t deepest_json = 32;

// Errors start with `source`.
Json parse_json_object(std::string_view text, const std::string& source);
Json read_json_object(const std::filesystem::path& path);

// A value as JSON text, cut to a length that suits a message.
std::string excerpt(const Json& value);

}  // namespace noria
