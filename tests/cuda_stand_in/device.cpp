// The card's description, through the runtime and through the driver.

#include <cstdio>
#include <cstdlib>

#include "stand_in.h"

namespace stand_in {

constexpr const char* card_name = "Stand-in card";

Settings& settings() {
  static Settings current = [] {
    Settings initial;
    if (const char* capability = std::getenv("NORIA_STAND_IN_CAPABILITY"))
      initial.capability = std::stoi(capability);
    return initial;
  }();
  return current;
}

Counters& counters() {
  static Counters current;
  return current;
}

std::mt19937& random() {
  static std::mt19937 generator(1);
  return generator;
}

bool call_works() {
  if (settings().working_calls == 0) return false;
  --settings().working_calls;
  return true;
}

}  // namespace stand_in

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorLaunchFailure ? "unspecified launch failure" : "invalid argument";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidValue; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const int capability = stand_in::settings().capability;
  *properties = {stand_in::card_name, capability / 10, capability % 10, 16};
  return cudaSetDevice(device);
}

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuDeviceGet(int* device, int index) {
  *device = index;
  return index == 0 ? 0 : 1;
}

int cuDeviceGetName(char* name, int room, int /*device*/) {
  return snprintf(name, room, "%s", stand_in::card_name) > 0 ? 0 : 1;
}
}
