// The CPU kernels of one instruction set, and the choice between sets.
#pragma once

#include "common/kernels.h"

namespace lit_bert::cpu {

struct Kernels : lit_bert::Kernels {
  void (*matmul)(const Matmul&);
};

// At least `floats` of memory aligned to a cache line. It belongs to the calling thread and is
// kept between calls, because fresh pages cost more than the work that is done in them.
float* workspace(int64_t floats);

}  // namespace lit_bert::cpu
