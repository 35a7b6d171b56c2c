#pragma once

#include <sstream>
#include <string>

#include "noria/error.h"

namespace noria {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
[[noreturn]] void fail_for_room(const Parts&... parts) {
  throw Shortage(concat(parts...));
}

}  // namespace noria
