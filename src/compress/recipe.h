#pragma once

#include "checkpoint/catalogue.h"
#include "noria/compress.h"

namespace noria {

// One tensor of a copy, and where it comes from.
struct Conversion {
  std::string name;  // In the source.
  Weight source;     // Of a stack, its first matrix.
  size_t matrices = 1;
  Format format;
  bool transposes = false;
  Shape shape;  // As it is written.

  // Of each matrix, as it is written.
  size_t rows() const { return transposes ? source.columns : source.rows; }
  size_t columns() const { return transposes ? source.rows : source.columns; }
  size_t row_bytes() const { return format.row_bytes(columns()); }

  size_t weights() const { return matrices * source.parameters(); }
  size_t bytes() const { return matrices * rows() * row_bytes(); }
  std::string written_name() const;
  Weight source_matrix(size_t index) const;
};

// What becomes of each tensor that the model uses.
struct Recipe {
  enum class Weights { required, optional };

  Recipe(const std::filesystem::path& folder, Level level, const std::string& declared_family,
         Weights weights);

  std::vector<Conversion> conversions;
  std::string quantization_config;
};

Format usual_format(Level level);

}  // namespace noria
