#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "formats/view.h"
#include "noria/error.h"

namespace noria::testing {

// A folder that is removed at the end of the test.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path path_;
};

std::vector<float> random_floats(size_t count, unsigned seed, float deviation = 1);

// For plain formats.
std::string encode(Format format, const std::vector<float>& values);
std::vector<float> decode(Format format, const std::string& bytes);

// Writes a small Llama with random weights and odd sizes.
void write_tiny_llama(const TemporaryFolder& folder, Format format = Format::of<Bf16>(), size_t layers = 3,
                      size_t inner = 301);
constexpr size_t tiny_vocabulary = 4500;

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

inline ::testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  return ::testing::AssertionResult(text.find(part) != std::string::npos)
         << '"' << text << "\" lacks " << part;
}

}  // namespace noria::testing
