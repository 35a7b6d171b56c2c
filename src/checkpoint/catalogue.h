#pragma once

#include "checkpoint/quantisation.h"

namespace noria {

// A checkpoint's weights, which a family claims by name and shape, however they are stored.
class Catalogue {
 public:
  // What a matrix is for. Where weights are only assumed, just the ordinary ones count as quantised.
  enum class Role {
    ordinary,
    precise,
    table,  // It is looked up by rows.
  };

  // A tensor that a family asked for. A matrix has a role; any other tensor has its shape.
  struct Claim {
    Wanted wanted;
    Weight weight;  // Of a stack, its first matrix.
    Role role = Role::precise;
    Layout layout = Layout::output_major;
    std::optional<Shape> shape{};
  };

  // Its stock is assumed until it is given one.
  explicit Catalogue(const Config& config);
  static Catalogue of_gguf(const Config& config, Stock stock);

  // The type to assume if the config names none.
  void assume_by_default(const std::string& type) { default_type_ = type; }

  // Whether a matrix is stored, in any form, and not yet claimed.
  bool has(const std::string& name) const;

  Weight matrix(const std::string& name, size_t outputs, size_t inputs, Role role = Role::ordinary,
                Layout layout = Layout::output_major);

  // Equal matrices in one tensor. Quantised ones are output-major, whatever the `layout`.
  std::vector<Weight> stack(const std::string& name, size_t count, size_t outputs, size_t inputs,
                            Layout layout);

  // These are never quantised. A vector is a tensor of any shape as a single row.
  Weight rows(const std::string& name, size_t count, size_t size);
  Weight vector(const std::string& name, const Shape& shape);

  // Call for a linear map that has no bias.
  void expect_no_bias(const std::string& name) {
    if (quantisation_ && quantisation_->pads_biases()) stock.skip_if_zeros(name);
  }

  Stock stock;
  std::vector<Claim>* claims = nullptr;  // If set, each claim is added to it.

 private:
  Weight claim(const Wanted& wanted, Role role, Layout layout);
  Weight noted(Claim claim) const;
  StoredTensor take_plain(const std::string& name, const Shape& shape, bool may_be_transposed);

  std::unique_ptr<Quantisation> quantisation_;
  Config config_;
  std::string default_type_ = "BF16";
};

}  // namespace noria
