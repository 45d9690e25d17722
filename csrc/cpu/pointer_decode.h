// Finds each sequence's best pairs among those that score over a threshold.
#pragma once

#include "cpu/pointer.h"

namespace lit_bert::cpu::LIT_ISA {

// One sequence's best pairs, with the worst of them first. A tie goes to the lower cell, so the
// pairs that stay do not depend on the order in which the threads offer them.
struct PairHeap {
  float* scores;
  int64_t* cells;
  int64_t size;

  // Returns the score that a further pair must reach.
  float offer(float score, int64_t cell) const {
    float lowest;
#ifdef _OPENMP
#pragma omp critical(lit_bert_pair_heap)
#endif
    {
      if (beats(score, cell, 0)) replace_worst(score, cell);
      lowest = scores[0];
    }
    return lowest;
  }

  bool beats(float score, int64_t cell, int64_t place) const {
    return score > scores[place] || (score == scores[place] && cell < cells[place]);
  }

  void replace_worst(float score, int64_t cell) const {
    int64_t place = 0;
    for (int64_t child = 1; child < size; child = 2 * place + 1) {
      if (child + 1 < size && beats(scores[child], cells[child], child + 1)) ++child;
      if (!beats(score, cell, child)) break;
      scores[place] = scores[child], cells[place] = cells[child];
      place = child;
    }
    scores[place] = score, cells[place] = cell;
  }
};

template <class T>
void pointer_decode(const Pointer& args, const PointerBest& best) {
  const int64_t dim = args.qk.cols();
  for_each_head(args, floats_for<TileBuffers>(dim), [&](const PointerHead& head, Arena arena) {
    const PairHeap heap{best.scores.at<float>(head.sequence), best.cells.at<int64_t>(head.sequence),
                        best.scores.cols()};
    float lowest = -kInfinity;
    const auto may_stay = [&](float score) { return score > best.threshold && score >= lowest; };
    const TileBuffers buffers(arena, dim);
    for_all_scores<T>(args, head, buffers, [&](const PointerTile& tile, int64_t type) {
      for (int64_t i = 0; i < tile.scores.rows; ++i) {
        const float* line = tile.scores[i];
        if (!may_stay(max_lanes(line_maxima(line, tile.scores.cols)))) continue;
        const int64_t start = tile.starts.first + i - head.tokens.first;
        const int64_t end = tile.ends.first - head.tokens.first;
        const int64_t first_cell = (type * best.max_len + start) * best.max_len + end;
        for (int64_t j = 0; j < tile.scores.cols; ++j) {
          if (may_stay(line[j])) lowest = heap.offer(line[j], first_cell + j);
        }
      }
    });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
