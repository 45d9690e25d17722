// The one mask rule.
#pragma once

#include "common/tensor.h"

namespace lit_bert {

// The query at `position` sees this many keys from the start of its row. A prefix of the row's
// length gives BERT, 0 gives GPT, and the source length gives UniLM.
LIT_INLINE int32_t visible_keys(int32_t position, int32_t prefix) {
  return prefix > position ? prefix : position + 1;
}

}  // namespace lit_bert
