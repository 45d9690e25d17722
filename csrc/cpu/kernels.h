// The CPU kernels of one instruction set, and the choice between sets.
#pragma once

#include "common/kernels.h"
#include "common/pointer.h"

namespace lit_bert::cpu {

struct Kernels : lit_bert::Kernels {
  void (*matmul)(const Matmul&);
  void (*pointer_loss)(const Pointer&, const PointerLoss&);
  void (*pointer_backward)(const Pointer&, const PointerLoss&, const PointerGrads&);
  void (*pointer_decode)(const Pointer&, const PointerBest&);
};

// Returns room for at least `floats` values, aligned to a cache line. The memory belongs to the
// calling thread and is reused between calls, because page faults would cost more than the work.
float* workspace(int64_t floats);

}  // namespace lit_bert::cpu
