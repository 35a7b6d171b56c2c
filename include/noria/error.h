#pragma once

#include <stdexcept>

namespace noria {

// Bad input, an unsupported model or a failed read. The message names the cause and is fit to show a user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace noria
