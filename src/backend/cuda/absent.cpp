// Linked in place of the back end where no CUDA compiler was found. No Card ever exists then.

#include "backend/cuda/cuda.h"
#include "base/fail.h"

namespace noria::cuda {
namespace {

constexpr const char* not_built = "Noria was built without CUDA; install it again with nvcc on the PATH";

}  // namespace

Search find_card(int index) {
  const auto name = name_from_driver(index);
  return {std::nullopt, name ? concat(*name, " cannot be used: ", not_built) : not_built, name.has_value()};
}

std::unique_ptr<Backend> make_backend(const Card& /*card*/, const Sizes& /*sizes*/,
                                      Heartbeat& /*heartbeat*/) {
  fail(not_built);
}

double measure_bus(const Card& /*card*/, double /*seconds*/) { fail(not_built); }
double measure_memory(const Card& /*card*/, double /*seconds*/) { fail(not_built); }
double measure_arithmetic(const Card& /*card*/, Format /*format*/, double /*seconds*/) { fail(not_built); }

}  // namespace noria::cuda
