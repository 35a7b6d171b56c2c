#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "checkpoint/pickle.h"
#include "checkpoint/tensors.h"

namespace noria {

// A run of elements that any number of tensors may view. The pickle names it, and the file holds it
// elsewhere.
struct TorchStorage {
  std::string_view key;
  size_t elements = 0;
  size_t bytes = 0;
};

// The tensor has no file yet. It lies within the storage, and its offset counts from the storage's start.
using ViewVisitor =
    std::function<void(const std::string& name, StoredTensor tensor, const TorchStorage& storage)>;

// The allowlist for the pickle of a state dict.
bool is_state_dict_global(std::string_view global);

// Visits the tensors of a pickled state dict. Errors start with `source`.
void read_state_dict(const Pickle& pickle, const std::string& source, const ViewVisitor& visit);

}  // namespace noria
