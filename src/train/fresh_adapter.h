#pragma once

#include <set>

#include "model/adapter.h"
#include "noria/train.h"

namespace noria {

// An adapter that changes nothing yet. As in PEFT, A is uniform within 1 / sqrt(inputs) and B is 0.
class FreshAdapter final : public Adapter {
 public:
  explicit FreshAdapter(const TrainOptions& options) : options_(options) {}

  std::optional<Part> part_for(const Module& module) override;
  void check_complete() override;

 private:
  const TrainOptions& options_;
  std::set<std::string> offered_;
  std::set<std::string> matched_;
};

}  // namespace noria
