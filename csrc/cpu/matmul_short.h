// Multiplies the rows of one short text by a weight matrix, in fp32. For so few rows, packing the
// weights would take a third of the time. So this computes the transpose of the result: it packs
// the text, and reads the weights where they lie. No copy of a weight is kept that could go stale.
#pragma once

#include "cpu/parallel.h"
#include "cpu/product.h"

namespace lit_bert::cpu::LIT_ISA {

// The rows are padded to whole vectors. With fewer or with more, the other kernels are as fast.
constexpr bool is_short(int64_t rows) { return rows > kLanes / 2 && rows <= 64; }

// Computes c = start + sums. The rows of `sums` are padded to whole vectors.
inline void store_sums(Floats sums, Floats start, Floats c) {
  for (int64_t i = 0; i < c.rows; ++i) {
    for_each_vector(c.cols, [&](int64_t j, auto count) {
      const Vec sum = load(sums[i] + j);
      store(c[i] + j, start.data ? load(start[i] + j, count) + sum : sum, count);
    });
  }
}

// The rounding error of one running sum grows with its length, so long rows take several passes.
template <int Rows, int Vectors>
void multiply_in_passes(const Floats& a, const Floats& b, const Floats& tile) {
  constexpr int64_t kPass = 384;
  for (int64_t k = 0; k == 0 || k < a.cols; k += kPass) {
    multiply_tile<FloatEngine, float, Rows, Vectors>(a.col_block(k, kPass), b.row_block(k, kPass),
                                                     k ? tile : Floats{}, tile);
  }
}

// A tile has `Outputs` rows of `b_t`, and `Vectors` vectors of the rows of `a`.
template <int Outputs, int Vectors>
void multiply_transposed(Floats a, Floats b_t, Floats start, Floats out) {
  constexpr int64_t kPanel = Vectors * kLanes, kMostCols = 96;
  const int64_t m = round_up(a.rows, kLanes), n = out.cols, k = a.cols;
  const int64_t threads = m * n * k < (1 << 18) ? 1 : thread_count();
  const int64_t cols = smaller(kMostCols, round_up(divide_up(n, 2 * threads), Outputs));
  const int64_t share = cols * Arena::stride_for(m) + m * Arena::stride_for(cols) +
                        round_up(m, kPanel) * round_up(k, 16);
  float* memory = workspace(threads * share);
  int64_t next_col = 0;
  const auto claim = [&] { return __atomic_fetch_add(&next_col, cols, __ATOMIC_RELAXED); };

  parallel_for(threads, [&](int64_t worker) {
    Arena arena{memory + worker * share};
    const Buffer by_output = arena.take(cols, m), by_row = arena.take(m, cols);
    const auto panel = [&](int64_t i) { return Buffer{arena.memory + arena.used + i * k, kPanel}; };
    for (int64_t i = 0; i < m; i += kPanel) transpose(a.row_block(i, kPanel), panel(i));
    for (int64_t first = claim(); first < n; first = claim()) {
      const Floats weights = b_t.row_block(first, cols), sums = by_output.shaped(weights.rows, m);
      for (int64_t j = 0; j < weights.rows; j += Outputs) {
        for (int64_t i = 0; i < m; i += kPanel) {
          multiply_in_passes<Outputs, Vectors>(weights.row_block(j, Outputs),
                                               panel(i).shaped(k, kPanel),
                                               sums.block(j, i, Outputs, kPanel));
        }
      }
      store_sums(transpose(sums, by_row), start.block(0, first, a.rows, cols),
                 out.col_block(first, cols));
    }
  });
}

inline void multiply_short(Floats a, Floats b_t, Floats start, Floats out) {
  // Tiles of two vectors would leave one over, and a tile of one vector waits for its own sums.
  const int64_t vectors = divide_up(a.rows, kLanes);
  if (kTileVectors == 2 && (vectors == 3 || vectors == 5)) {
    return multiply_transposed<4, 3>(a, b_t, start, out);
  }
  multiply_transposed<kTileRows, kTileVectors>(a, b_t, start, out);
}

}  // namespace lit_bert::cpu::LIT_ISA
