#pragma once

#include <vector>

#include "engine/job.h"

namespace noria {

// The work of one pass.
struct Schedule {
  struct Share {
    Job* job;
    size_t rows;                    // Of its own tokens.
    std::vector<size_t> marks{};    // The lengths within those at which a copy of its sequence is kept.
    std::vector<Drafted> drafts{};  // These follow them.
  };

  std::vector<Share> shares;
  size_t rows = 0;  // Drafts aside.
  size_t prompt_rows = 0;
  size_t prompt_left = 0;
  size_t held_bytes = 0;  // By all running jobs and kept prefixes, once this pass has run.
  bool reads_spilled = false;
};

}  // namespace noria
