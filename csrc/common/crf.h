// Reads a CRF's sequences and tags. It stays in bounds on values that nobody has checked.
#pragma once

#include "common/arguments.h"

namespace lit_bert {

// The tokens of one sequence.
struct Chain {
  int64_t first, end;

  LIT_INLINE Chain(const Crf& crf, int64_t sequence) {
    const int64_t tokens = crf.emissions.shape[0];
    const int32_t* bounds = crf.cu_seqlens.at<int32_t>(sequence);
    first = bounds[0] < 0 ? 0 : bounds[0] > tokens ? tokens : bounds[0];
    end = bounds[1] < first ? first : bounds[1] > tokens ? tokens : bounds[1];
  }

  LIT_INLINE int64_t length() const { return end - first; }
  LIT_INLINE int64_t last() const { return end - 1; }
};

LIT_INLINE int64_t chain_count(const Crf& crf) { return crf.cu_seqlens.shape[0] - 1; }

// Returns what a token adds to the score of the given tags, or NaN if there is no such tag.
LIT_INLINE double given_score(const Crf& crf, const Tensor& tags, Chain chain, int64_t token) {
  const bool is_first = token == chain.first;
  const int64_t tag = *tags.at<int64_t>(token);
  const int64_t before = is_first ? 0 : *tags.at<int64_t>(token - 1);
  const int64_t count = crf.emissions.shape[1];
  if (tag < 0 || tag >= count || before < 0 || before >= count) return __builtin_nanf("");
  double score = *crf.emissions.at<float>(token, tag);
  score += is_first ? *crf.start.at<float>(tag) : *crf.transitions.at<float>(before, tag);
  return token == chain.last() ? score + *crf.end.at<float>(tag) : score;
}

}  // namespace lit_bert
