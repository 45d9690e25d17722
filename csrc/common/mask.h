// The rule behind every attention mask. lit_bert/ops/mask.py is the same rule in Python.
#pragma once

#include "common/tensor.h"

namespace lit_bert {

// No two tokens are further apart, and a position plus this window still fits in an int32.
constexpr int32_t kNoWindow = (1 << 30) - 1;

// A prefix of the sequence's length gives BERT, 0 gives GPT, and the source length gives UniLM. The
// window also hides the keys that are more than that many positions away. Queries and keys are
// given by their positions, and none of the bounds decreases as the position grows.
struct Mask {
  int32_t prefix, window;

  // A query attends to the keys from `first_key` up to, but not including, `end_key`.
  LIT_INLINE int32_t first_key(int32_t query) const { return query > window ? query - window : 0; }

  LIT_INLINE int32_t end_key(int32_t query) const {
    const int32_t end = prefix > query ? prefix : query + 1;
    return end > query + window ? query + window + 1 : end;
  }

  // The same rule from a key's side. The end may lie past the sequence.
  LIT_INLINE int32_t first_query(int32_t key) const { return key < prefix ? first_key(key) : key; }
  LIT_INLINE int32_t end_query(int32_t key) const { return key + window + 1; }
};

}  // namespace lit_bert
