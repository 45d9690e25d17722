// The product of quantized tokens and packed int8 weights, summed exactly in int32.
//
// VNNI does that in one instruction. AVX2 has one that adds two products into an int16, and
// widening each of its results would take as long again. So a lane keeps adding in int16 for a
// whole group of 32 products. The sum may wrap around on the way, but the quantization has made
// sure that its true value fits, so it is right in the end.
#pragma once

#include "cpu/int8_kernels.h"
#include "cpu/matrix.h"

namespace lit_bert::cpu::LIT_ISA {

using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using Wrapping = uint16_t __attribute__((vector_size(kLanes * 4)));

constexpr int kInt8Rows = kLanes == 4 ? 2 : 6, kInt8Vectors = kLanes == 8 ? 2 : 4;
constexpr int kInt8Cols = kInt8Vectors * kLanes;

using TileSums = Ints[kInt8Rows][kInt8Vectors];

// Quantized tokens, as [runs, rows, kRunWords]. A run of one token is one cache line.
struct QuantizedRows {
  uint32_t* words;
  float* steps;
  int64_t run_stride;
};

// Where a tile reads its next run, and what it prefetches meanwhile.
struct TileInputs {
  const uint32_t *tokens, *weights, *ahead;
  int64_t runs, run_stride, lines_ahead;

  // Line 0 has the sums of the groups.
  LIT_INLINE Bits weight_line(int64_t line, int vector) const {
    const int64_t panel = vector * kLanes / kPanelCols * runs * kPackedRunWords;
    return read<Bits>(weights + panel + line * kPanelCols + vector * kLanes % kPanelCols);
  }
};

// Adds each pair of int16 into an int32.
LIT_INLINE Ints widen_pairs(Bits x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Ints(_mm256_madd_epi16(__m256i(x), _mm256_set1_epi16(1)));
#else
  return (Ints(x << 16) >> 16) + (Ints(x) >> 16);
#endif
}

// Multiplies unsigned by signed bytes. It adds four products to each int32 with VNNI, and otherwise
// two to each int16. From intrinsics, GCC reorders the sums and then keeps them in memory.
LIT_INLINE void add_products(Bits& sums, Bits tokens, Bits weights) {
#if defined(LIT_DOT_BYTES)  // The tests' stand-in for VNNI.
  LIT_DOT_BYTES(sums, tokens, weights);
#elif defined(__AVX512VNNI__)
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(tokens), "v"(weights));
#elif defined(__AVXVNNI__)
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(tokens), "x"(weights));
#elif defined(__AVX2__)
  Bits pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+x"(sums), "=x"(pairs)
               : "x"(tokens), "x"(weights));
#else
  const Wrapping x = Wrapping(tokens), w = Wrapping(weights);
  const Wrapping low = Wrapping(Shorts(w << 8) >> 8), high = Wrapping(Shorts(w) >> 8);
  sums = Bits(Wrapping(sums) + (x & 255) * low + (x >> 8) * high);
#endif
}

// A loop over the first `rows` rows of a tile, unrolled so that its sums can be registers. With a
// lambda as the body, GCC would keep them in memory.
#define LIT_FOR_TILE(i, rows, j)                         \
  _Pragma("GCC unroll 8") for (int i = 0; i < rows; ++i) \
      _Pragma("GCC unroll 4") for (int j = 0; j < kInt8Vectors; ++j)

template <int Rows>
LIT_INLINE void add_run(Bits (&sums)[Rows][kInt8Vectors], TileInputs& at) {
  for (int64_t line = 0; line < at.lines_ahead; ++line, at.ahead += kPanelCols) {
    __builtin_prefetch(at.ahead, 0, 2);
  }
#ifdef __AVX2__
#pragma GCC unroll 16
#else
#pragma GCC unroll 1
#endif
  for (int word = 0; word < kRunWords; ++word) {
    Bits weights[kInt8Vectors];
    LIT_FOR_TILE(i, 1, j) { weights[j] = at.weight_line(1 + word, j); }
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Bits tokens = Bits{} + read<uint32_t>(at.tokens + i * kRunWords + word);
#pragma GCC unroll 4
      for (int j = 0; j < kInt8Vectors; ++j) add_products(sums[i][j], tokens, weights[j]);
    }
  }
  at.tokens += at.run_stride, at.weights += kPackedRunWords;
}

template <int Rows>
__attribute__((noinline)) void sum_tile(const TileInputs& inputs, TileSums& totals) {
  TileInputs at = inputs;
  Bits sums[Rows][kInt8Vectors];
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  Ints weight_sums[kInt8Vectors] = {};
  for (int64_t line = 0; line < at.runs * (1 + kRunWords); line += 1 + kRunWords) {
    LIT_FOR_TILE(i, 1, j) { weight_sums[j] += widen_pairs(at.weight_line(line, j)); }
  }
  LIT_FOR_TILE(i, Rows, j) { sums[i][j] = Bits(weight_sums[j] * -kTokenOffset); }
  for (int64_t run = 0; run < at.runs; ++run) add_run(sums, at);
  LIT_FOR_TILE(i, Rows, j) { totals[i][j] = Ints(sums[i][j]); }
#else
  LIT_FOR_TILE(i, Rows, j) { totals[i][j] = Ints{}; }
  for (int64_t run = 0; run < at.runs; ++run) {
    LIT_FOR_TILE(i, Rows, j) { sums[i][j] = Bits(-Wrapping(at.weight_line(0, j)) * kTokenOffset); }
    add_run(sums, at);
    LIT_FOR_TILE(i, Rows, j) {
      volatile Ints& total = totals[i][j];  // In memory, it leaves the registers to the sums.
      total = total + widen_pairs(sums[i][j]);
    }
  }
#endif
}

// Computes one tile of a layer's output. `out` may be smaller than a tile.
template <int Rows = kInt8Rows>
LIT_INLINE void int8_tile(const TileInputs& inputs, const float* token_steps,
                          const float* weight_steps, const float* bias, const Floats out) {
  if constexpr (Rows > 1) {
    if (out.rows < Rows) return int8_tile<Rows - 1>(inputs, token_steps, weight_steps, bias, out);
  }
  LIT_FOR_TILE(i, Rows, j) {
    if (j * kLanes % 16 == 0) __builtin_prefetch(out[i] + j * kLanes, 1);
  }
  TileSums totals;
  sum_tile<Rows>(inputs, totals);
  float ragged[Rows][kInt8Cols];
  const bool is_whole = out.cols == kInt8Cols;
  const Floats target = is_whole ? out : Floats{ragged[0], Rows, out.cols, kInt8Cols};
  LIT_FOR_TILE(i, Rows, j) {
    const Vec sum = __builtin_convertvector(totals[i][j], Vec) * token_steps[i];
    store(target[i] + j * kLanes, sum * load(weight_steps + j * kLanes) + load(bias + j * kLanes));
  }
  if (!is_whole) copy(target, out);
}

// Computes the columns of `out` from `first` to `end`. The weights of one tile's columns stay in
// the cache while all the tokens pass by, and each tile prefetches a share of the next weights.
inline void int8_columns(QuantizedRows tokens, const Int8Layer& layer, int64_t first, int64_t end,
                         Floats out) {
  constexpr int64_t kLinesPerRun = (1 + kRunWords) * kInt8Cols / kPanelCols;
  const int64_t tiles = divide_up(out.rows, kInt8Rows), lines = divide_up(kLinesPerRun, tiles);
  const int64_t col_words = layer.runs * (1 + kRunWords);
  const int64_t height = out.rows / tiles, taller_tiles = out.rows % tiles;
  for (int64_t col = first; col < end; col += kInt8Cols) {
    const uint32_t* weights = layer.packed + col * col_words;
    TileInputs inputs{tokens.words, weights,           weights + kInt8Cols * col_words,
                      layer.runs,   tokens.run_stride, lines};
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = height + (tile < taller_tiles);
      int8_tile(inputs, tokens.steps + row, layer.steps + col, layer.bias + col,
                out.block(row, col, rows, kInt8Cols));
      row += rows;
      inputs.tokens += rows * kRunWords;
      inputs.ahead += lines * layer.runs * kPanelCols;
    }
  }
}

}  // namespace lit_bert::cpu::LIT_ISA
