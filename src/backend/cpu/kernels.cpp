// Compiled once for each instruction set, which NORIA_ISA names.

#include "backend/cpu/attention.h"
#include "backend/cpu/elementwise.h"
#include "backend/cpu/exercise.h"
#include "backend/cpu/gradients.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/product_back.h"
#include "backend/cpu/recurrence.h"
#include "backend/cpu/rows_in_lanes.h"
#include "backend/cpu/sketch.h"

namespace noria::cpu {

extern constinit const Kernels NORIA_KERNELS{
    .name = NORIA_ISA_NAME,
    .block_columns = NORIA_ISA::block_columns,
    .pack = NORIA_ISA::pack,
    .multiply = NORIA_ISA::multiply,
    .row_lanes = NORIA_ISA::row_lanes,
    .pack_rows_in_lanes = NORIA_ISA::pack_rows_in_lanes,
    .multiply_rows_in_lanes = NORIA_ISA::multiply_rows_in_lanes,
    .store_kv = NORIA_ISA::store_kv,
    .attend = NORIA_ISA::attend,
    .recur = NORIA_ISA::recur,
    .add = NORIA_ISA::add,
    .mix_rows = NORIA_ISA::mix_rows,
    .norm = NORIA_ISA::norm,
    .activate = NORIA_ISA::activate,
    .rotate = NORIA_ISA::rotate,
    .multiply_back = NORIA_ISA::multiply_back,
    .multiply_floats = NORIA_ISA::multiply_floats,
    .step_back = NORIA_ISA::step_back,
    .attend_back = NORIA_ISA::attend_back,
    .sketch = NORIA_ISA::sketch,
    .exercise_arithmetic = NORIA_ISA::exercise_arithmetic,
    .exercise_memory = NORIA_ISA::exercise_memory,
};

}  // namespace noria::cpu
