#pragma once

#include <stdexcept>

namespace noria {

// Bad input, an unsupported model or a failed read. The message names the cause and is fit to show a user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The budget or the disk has no room for a request that is sound in itself.
class Shortage : public Error {
 public:
  using Error::Error;
};

}  // namespace noria
