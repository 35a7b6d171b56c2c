#include "base/sizes.h"

#include <array>
#include <iomanip>

#include "base/fail.h"

namespace noria {

std::string format_size(size_t bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), value, " ", units[unit]);
}

}  // namespace noria
