// The register-tiled product that attention and matmul are built on.
//
// Operands are matrices of 32-bit words: the left one [m, k] and the right one [k, n]. An engine
// says what a word is: one fp32, or two bf16 that are neighbours along k. Its `across` packs a
// matrix whose k runs along the rows, and its `down` one whose k runs down the columns.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/matrix.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;  // The sums fill 3/4 of the registers.
constexpr int kTileCols = kTileVectors * kLanes;

struct FloatEngine {
  static constexpr int kPerWord = 1;

  static LIT_INLINE Vec multiply_add(Vec sum, const float* a, Vec b) { return sum + *a * b; }

  template <class T>
  static Floats across(Matrix<T> source, Buffer buffer) {
    const Floats packed = buffer.shaped(source.rows, source.cols);
    copy(source, packed);
    clear_padding(packed);
    return packed;
  }

  template <class T>
  static Floats down(Matrix<T> source, Buffer buffer) {
    return across(source, buffer);
  }

  // The same for fp32 that can be read where it lies.
  static Floats across_in_place(Floats source, Buffer) { return source; }
  static Floats down_in_place(Floats source, Buffer) { return source; }
};

template <class T>
struct Best {
  using Engine = FloatEngine;
};

#ifdef __AVX512BF16__
struct PairEngine {
  static constexpr int kPerWord = 2;

  static LIT_INLINE Vec multiply_add(Vec sum, const float* a, Vec b) {
    return _mm512_dpbf16_ps(sum, __m512bh(Bits{} + read<uint32_t>(a)), __m512bh(b));
  }

  template <class T>
  static Floats across(Matrix<T> source, Buffer buffer) {
    const Floats packed = buffer.shaped(source.rows, divide_up(source.cols, 2));
    for (int64_t row = 0; row < source.rows; ++row) {
      for_each_vector(source.cols, [&](int64_t col, auto count) {
        store(reinterpret_cast<BFloat16*>(packed[row]) + col, load(source[row] + col, count));
      });
    }
    return packed;
  }

  template <class T>
  static Floats down(Matrix<T> source, Buffer buffer) {
    const Floats packed = buffer.shaped(divide_up(source.rows, 2), source.cols);
    for (int64_t row = 0; row < source.rows; row += 2) {
      for_each_vector(source.cols, [&](int64_t col, auto count) {
        const Vec even = load(source[row] + col, count);
        const Vec odd = row + 1 < source.rows ? load(source[row + 1] + col, count) : Vec{};
        store(packed[row / 2] + col, Vec(widen(to_bfloat16(even)) | widen(to_bfloat16(odd)) << 16));
      });
    }
    return packed;
  }

  static Floats across_in_place(Floats source, Buffer buffer) { return across(source, buffer); }
  static Floats down_in_place(Floats source, Buffer buffer) { return down(source, buffer); }
};

template <>
struct Best<BFloat16> {
  using Engine = PairEngine;
};
#endif

// c = a b or c += a b, for a c of at most one tile. The rows of b are padded to whole vectors.
template <class Engine, int Rows = kTileRows, int Vectors = kTileVectors>
void multiply_tile(const Floats& a, const Floats& b, const Floats& c, bool accumulate) {
  if constexpr (Rows > 1) {
    if (c.rows < Rows) return multiply_tile<Engine, Rows - 1, Vectors>(a, b, c, accumulate);
  }
  if constexpr (Vectors > 1) {
    if (c.cols <= (Vectors - 1) * kLanes) {
      return multiply_tile<Engine, Rows, Vectors - 1>(a, b, c, accumulate);
    }
  }
  Vec sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = Vec{};
      __builtin_prefetch(c[i] + j * kLanes, 1);
    }
  }
#pragma GCC unroll 2
  for (int64_t k = 0; k < a.cols; ++k) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Engine::multiply_add(sums[i][j], a[i] + k, load(b[k] + j * kLanes));
      }
    }
  }
  // A ragged tile goes through memory, which keeps calls, and so spills, out of the usual path.
  float ragged[Rows * Vectors * kLanes];
  const bool whole = c.cols == Vectors * kLanes;
  const Floats target = whole ? c : Floats{ragged, Rows, c.cols, Vectors * kLanes};
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      float* cell = target[i] + j * kLanes;
      store(cell, whole && accumulate ? load(cell) + sums[i][j] : sums[i][j]);
    }
  }
  for (int i = 0; !whole && i < Rows; ++i) {
    for (int64_t j = 0; j < c.cols; ++j)
      c[i][j] = accumulate ? c[i][j] + target[i][j] : target[i][j];
  }
}

// The same for operands of any size that fit the cache together. The rows of c are padded too.
template <class Engine>
void multiply(Floats a, Floats b, Floats c, bool accumulate, Lookahead& next) {
  c.cols = round_up(c.cols, kLanes);
  for (int64_t j = 0; j < c.cols; j += kTileCols) {
    for (int64_t i = 0; i < c.rows; i += kTileRows) {
      next.fetch_rows(kTileCols / 8);
      multiply_tile<Engine>(a.row_block(i, kTileRows), b.col_block(j, kTileCols),
                            c.row_block(i, kTileRows).col_block(j, kTileCols), accumulate);
    }
  }
}

}  // namespace lit_bert::cpu::LIT_ISA
