#pragma once

#include "formats/block.h"

namespace noria::cpu {

// What an instruction set's dot product of bytes takes.
enum class ByteDot {
  signed_codes,
  unsigned_codes,
  in_pairs,  // Codes from 0 to 127, since each two products are added in 16 bits.
};

}  // namespace noria::cpu
