#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "checkpoint/json.h"

namespace noria {

using MemberVisitor = std::function<void(const std::string& name, const Json& value)>;

// Visits the members of the JSON object in a range of a file or, given `within`, those of its member of that
// name. It holds one at a time, because a tree of them all takes many times the size of the text. Errors
// start with `source`.
void read_json_members(const File& file, size_t offset, size_t bytes, const std::string& source,
                       std::string_view within, const MemberVisitor& visit);

}  // namespace noria
