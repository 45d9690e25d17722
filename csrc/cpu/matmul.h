// Large matrix multiplications, for processors on which PyTorch is slower (ops/native/matmul.py).
//
// A thread packs a block of the columns of `b`. The block stays in its L2 cache while the thread
// reads the rows of `a`. Threads do not share packed data, because writing a cache line is slow
// once another core has read it. With bf16 instructions, packing also rounds fp32 weights, so no
// bf16 copy is needed. The order of each sum depends only on the shapes, never on the threads.
#pragma once

#include "cpu/matmul_few_rows.h"
#include "cpu/matmul_short.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kDepth = 768;  // Words of k in each pass, if the result can hold partial sums.
constexpr int64_t kBlockWords = kLanes == 16 ? 96 << 10 : 64 << 10;  // At most half of L2.
constexpr int64_t kBandRows = 2048;       // Large enough that packing for each band is cheap.
constexpr int64_t kBlocksPerThread = 12;  // Enough that threads of unequal speed finish together.

// Prefetches words from memory. The hardware prefetcher misses short rows that are far apart.
template <class Words>
struct FetchingAhead : Words {
  LIT_INLINE Vec at(int64_t row, int64_t col) const {
    Words::prefetch(row + kLanes, col);
    return Words::at(row, col);
  }
};

// An operand as lines that run along k: the rows of `a`, or the columns of `b`.
template <class T>
struct Operand {
  Matrix<T> stored;
  bool is_across;  // Whether each line is a row of the stored matrix.

  Operand(const Tensor& x, int k_dim) : is_across(x.strides[k_dim] == 1) {
    const int outer = is_across ? 1 - k_dim : k_dim;
    stored = {x.at<T>(), x.shape[outer], x.shape[1 - outer], x.strides[outer]};
  }

  Operand lines(int64_t first, int64_t count) const { return cut(is_across, first, count); }
  Operand depths(int64_t first, int64_t count) const { return cut(!is_across, first, count); }

  Floats as_words(int64_t per_word) const {
    return {reinterpret_cast<float*>(stored.data), stored.rows, stored.cols / per_word,
            stored.stride / per_word};
  }

  template <class Engine>
  Floats pack_as_rows(Buffer buffer) const {
    return is_across ? pack(FetchingAhead<Across<Engine, T>>{{stored}}, buffer)
                     : pack_transposed(FetchingAhead<Down<Engine, T>>{{stored}}, buffer);
  }

  template <class Engine>
  Floats pack_as_columns(Buffer buffer) const {
    return is_across ? pack_transposed(FetchingAhead<Across<Engine, T>>{{stored}}, buffer)
                     : pack(FetchingAhead<Down<Engine, T>>{{stored}}, buffer);
  }

 private:
  Operand cut(bool rows, int64_t first, int64_t count) const {
    Operand part = *this;
    part.stored = rows ? stored.row_block(first, count) : stored.col_block(first, count);
    return part;
  }
};

// Splits the result into bands of rows, and each band into blocks of columns.
struct Pieces {
  int64_t threads, rows, cols;

  // A thread packs `b` for each band that it works on. If `packs_a`, it also packs that band of
  // `a`.
  Pieces(int64_t m, int64_t n, int64_t words, bool packs_a)
      : threads(m * n * words < (1 << 18) ? 1 : thread_count()) {
    const int64_t panels = divide_up(n, kTileCols);
    int64_t bands = divide_up(m, kBandRows);
    // The threads pack `bands * n` lines of `b` and `threads / bands * m` lines of `a`.
    while (packs_a && bands < threads && m * threads >= n * bands * (bands + 1)) ++bands;
    while (bands * panels < 4 * threads && threads > 1 && m / bands >= 16 * kTileRows) ++bands;
    const int64_t widest =
        smaller(kBlockWords / (words * kTileCols), panels * bands / (kBlocksPerThread * threads));
    rows = round_up(divide_up(m, bands), kTileRows);
    cols = larger(1, widest) * kTileCols;
  }
};

template <class Engine, class B, class Out>
void multiply_piece(Floats a, Operand<B> b, Floats start, Matrix<Out> c, float* block) {
  // A panel is one tile wide and contiguous, so that it is read sequentially.
  const auto panel = [&](int64_t col) { return Buffer{block + col * a.cols, kTileCols}; };
  for (int64_t j = 0; j < c.cols; j += kTileCols) {
    b.lines(j, kTileCols).template pack_as_columns<Engine>(panel(j));
  }
  for (int64_t i = 0; i < c.rows; i += kTileRows) {
    for (int64_t j = 0; j < c.cols; j += kTileCols) {
      multiply_tile<Engine>(a.row_block(i, kTileRows), panel(j).shaped(a.cols, kTileCols),
                            start.block(i, j, kTileRows, kTileCols),
                            c.block(i, j, kTileRows, kTileCols));
    }
  }
}

// Computes out = start + a b over `depth` elements of k.
template <class Engine, class T, class B, class Out>
void multiply_pass(Operand<T> a, Operand<B> b, int64_t depth, Floats start, Matrix<Out> out) {
  constexpr int64_t kPerWord = Engine::kPerWord;
  const int64_t words = divide_up(depth, kPerWord);
  const bool is_in_words = a.is_across && sizeof(T) * kPerWord == sizeof(float) &&
                           depth % kPerWord == 0 && a.stored.stride % kPerWord == 0;
  const Pieces piece(out.rows, out.cols, words, !is_in_words);
  const int64_t bands = divide_up(out.rows, piece.rows), block_words = words * piece.cols;
  const int64_t share = block_words + (is_in_words ? 0 : piece.rows * Arena::stride_for(words));
  float* memory = workspace(piece.threads * share + bands);
  int32_t* next_col = reinterpret_cast<int32_t*>(memory + piece.threads * share);
  std::memset(next_col, 0, bands * sizeof(int32_t));

  // Each thread starts on its own band, and then helps to finish the others.
  parallel_for(piece.threads, [&](int64_t worker) {
    float* block = memory + worker * share;
    for (int64_t visit = 0; visit < bands; ++visit) {
      const int64_t band = (worker * bands / piece.threads + visit) % bands, i = band * piece.rows;
      const auto claim = [&] {
        return __atomic_fetch_add(next_col + band, piece.cols, __ATOMIC_RELAXED);
      };
      int64_t j = claim();
      if (j >= out.cols) continue;
      const Operand<T> lines = a.lines(i, piece.rows);
      const Buffer room{block + block_words, Arena::stride_for(words)};
      const Floats rows =
          is_in_words ? lines.as_words(kPerWord) : lines.template pack_as_rows<Engine>(room);
      for (; j < out.cols; j = claim()) {
        multiply_piece<Engine>(rows, b.lines(j, piece.cols),
                               start.block(i, j, piece.rows, piece.cols),
                               out.block(i, j, piece.rows, piece.cols), block);
      }
    }
  });
}

template <class T, class B, class Out>
void matmul_into(const Matmul& args) {
  using Engine = typename Best<T>::Engine;
  const int64_t m = args.out.shape[0], n = args.out.shape[1], k = args.a.shape[1];
  const Operand<T> a(args.a, 1);
  const Operand<B> b(args.b, 0);
  const Matrix<Out> out{args.out.at<Out>(), m, n, args.out.strides[0]};
  const Floats so_far{args.out.at<float>(), m, n, out.stride};  // Read only if it is fp32.
  const Floats start = args.accumulate ? so_far : Floats{args.bias.at<float>(), m, n, 0};
  if constexpr (sizeof(T) == sizeof(float)) {
    if (is_short(m) && a.is_across && b.is_across) {
      return multiply_short(a.stored, b.stored, start, out);
    }
  }
  if (m <= kFewRows && a.is_across && b.is_across) {
    return multiply_few_rows<Engine>(a.stored, b.stored, start, out);
  }
  const int64_t passes = sizeof(Out) == sizeof(float) ? divide_up(k, kDepth * Engine::kPerWord) : 1;
  const int64_t depth = round_up(divide_up(k, passes), 2 * kLanes);
  for (int64_t first = 0; first < k; first += depth) {
    multiply_pass<Engine>(a.depths(first, depth), b.depths(first, depth), smaller(depth, k - first),
                          first == 0 ? start : so_far, out);
  }
}

inline void matmul(const Matmul& args) {
  if (args.out.shape[0] == 0 || args.out.shape[1] == 0) return;
  const auto with_b = [&](auto b) {
    args.out.dtype == DType::kFloat32 ? matmul_into<BFloat16, decltype(b), float>(args)
                                      : matmul_into<BFloat16, decltype(b), BFloat16>(args);
  };
  if (args.a.dtype == DType::kFloat32) return matmul_into<float, float, float>(args);
  args.b.dtype == DType::kFloat32 ? with_b(float{}) : with_b(BFloat16{});
}

}  // namespace lit_bert::cpu::LIT_ISA
