// The Viterbi algorithm. Its sums round as pytorch-crf's do, and a tie goes to the lowest tag.
//
// The forward pass keeps only each tag's best score. Going back, the best source is then found for
// one tag of each token.
#pragma once

#include "common/crf.h"
#include "cpu/parallel.h"
#include "cpu/product.h"

namespace lit_bert::cpu::LIT_ISA {

// Returns the first tag with the largest `score(tag)`.
template <class Score>
int64_t best_tag(int64_t tags, Score score) {
  int64_t best = 0;
  float peak = -kInfinity;
  for (int64_t tag = 0; tag < tags; ++tag) {
    if (const float own = score(tag); own > peak) peak = own, best = tag;
  }
  return best;
}

// For a panel of transitions, finds the best of `before[from] + panel[from][to]` over `from`.
inline void best_arrivals(const float* before, Floats panel, float* arriving) {
  Vec peaks[kTileVectors];
  for (Vec& peak : peaks) peak = splat(-kInfinity);
  for (int64_t from = 0; from < panel.rows; ++from) {
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) {
      peaks[j] = max(before[from] + load(panel[from] + j * kLanes), peaks[j]);
    }
  }
  for (int j = 0; j < kTileVectors; ++j) store(arriving + j * kLanes, peaks[j]);
}

inline void crf_decode(const Crf& crf, const CrfPaths& args) {
  const int64_t tags = crf.emissions.cols();
  const Floats transitions{crf.transitions.at<float>(), tags, tags, crf.transitions.strides[0]};
  // A panel is one tile wide and contiguous, so that it is read sequentially.
  float* memory = workspace(tags * round_up(tags, kTileCols));
  const auto panel = [&](int64_t col) { return Buffer{memory + col * tags, kTileCols}; };
  for (int64_t col = 0; col < tags; col += kTileCols) {
    copy(transitions.col_block(col, kTileCols), panel(col).zeroed(tags, kTileCols));
  }

  parallel_for(chain_count(crf), [&](int64_t row) {
    const Chain chain(crf, row);
    const auto scores = [&](int64_t token) { return args.scratch.at<float>(token); };
    for (int64_t token = chain.first; token < chain.end; ++token) {
      for (int64_t col = 0; col < tags; col += kTileCols) {
        float best[kTileCols];
        const float* arriving = token == chain.first ? crf.start.at<float>(col) : best;
        if (token > chain.first)
          best_arrivals(scores(token - 1), panel(col).shaped(tags, kTileCols), best);
        for_each_vector(smaller(kTileCols, tags - col), [&](int64_t j, auto count) {
          const Vec emitted = load(crf.emissions.at<float>(token, col + j), count);
          store(scores(token) + col + j, load(arriving + j, count) + emitted, count);
        });
      }
    }

    int64_t* path = args.path.at<int64_t>();
    if (chain.length() == 0) return;
    path[chain.last()] = best_tag(
        tags, [&](int64_t tag) { return scores(chain.last())[tag] + *crf.end.at<float>(tag); });
    for (int64_t token = chain.last(); token > chain.first; --token) {
      const int64_t to = path[token];
      const float emitted = *crf.emissions.at<float>(token, to);
      path[token - 1] = best_tag(tags, [&](int64_t from) {
        return scores(token - 1)[from] + transitions[from][to] + emitted;
      });
    }
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
