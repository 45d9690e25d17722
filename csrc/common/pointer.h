// The arguments of GlobalPointer's kernels. lit_bert/ops/pointer.py defines the scores.
#pragma once

#include "common/tensor.h"

namespace lit_bert {

struct Pointer {
  Tensor qk;          // [tokens, heads, 2, dim], with a head for each type or one for all
  Tensor bias;        // [types, 2, tokens] fp32: of each start, and of each end
  Tensor cu_seqlens;  // [sequences + 1] int32
  int64_t low, high;  // A pair is allowed if low <= end - start <= high.
};

struct PointerLoss {
  Tensor gold;   // [pairs] int64: sorted flat indices into [types, tokens, tokens]
  Tensor terms;  // [sequences, types, 2] fp32: the loss of the other pairs, and of the gold ones
};

struct PointerGrads {
  float total;  // The gradient of the sum of the terms.
  Tensor qk;
  Tensor bias;  // Must start as zeros.
};

struct PointerBest {
  float threshold;
  int64_t max_len;
  Tensor scores;  // [sequences, limit] fp32. Must start as -inf.
  Tensor cells;   // [sequences, limit] int64: flat indices into [types, max_len, max_len]
};

}  // namespace lit_bert
