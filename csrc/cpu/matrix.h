// Row-major matrix views, and the copies between them.
#pragma once

#include "cpu/vec.h"

namespace lit_bert::cpu::LIT_ISA {

template <class T>
struct Matrix {
  T* data;
  int64_t rows, cols, stride;

  T* operator[](int64_t row) const { return data + row * stride; }

  // Blocks are clipped at the edge.
  Matrix row_block(int64_t first, int64_t count) const {
    return {(*this)[first], smaller(count, rows - first), cols, stride};
  }
  Matrix col_block(int64_t first, int64_t count) const {
    return {data + first, rows, smaller(count, cols - first), stride};
  }
  // If the matrix has no data, neither do its blocks.
  Matrix block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return data ? row_block(row, height).col_block(col, width) : *this;
  }
};

using Floats = Matrix<float>;

// Scratch memory for a matrix of any shape up to the allocated one. Rows are padded to whole
// vectors and to an odd number of cache lines, so that they do not compete for cache sets.
struct Buffer {
  float* data;
  int64_t stride;

  Floats shaped(int64_t rows, int64_t cols) const { return {data, rows, cols, stride}; }

  Floats zeroed(int64_t rows, int64_t cols) const {
    std::memset(data, 0, rows * stride * sizeof(float));
    return shaped(rows, cols);
  }
};

// Allocates consecutive buffers. If `memory` is null, it only adds up their sizes.
struct Arena {
  float* memory;
  int64_t used = 0;

  static int64_t stride_for(int64_t cols) { return (divide_up(cols, 16) | 1) * 16; }

  Buffer take(int64_t rows, int64_t cols) {
    const Buffer buffer{memory ? memory + used : nullptr, stride_for(cols)};
    used += rows * buffer.stride;
    return buffer;
  }
};

// Returns the number of floats that a set of buffers needs.
template <class Buffers, class... Sizes>
int64_t floats_for(Sizes... sizes) {
  Arena arena{nullptr};
  [[maybe_unused]] const Buffers measured(arena, sizes...);
  return arena.used;
}

template <class From, class To>
void copy(Matrix<From> source, Matrix<To> target) {
  for (int64_t row = 0; row < source.rows; ++row) {
    for_each_vector(source.cols, [&](int64_t col, auto count) {
      store(target[row] + col, load(source[row] + col, count), count);
    });
  }
}

inline void add(Floats source, Floats target) {
  for (int64_t row = 0; row < source.rows; ++row) {
    for_each_vector(source.cols, [&](int64_t col, auto count) {
      add_to(target[row] + col, load(source[row] + col, count), count);
    });
  }
}

}  // namespace lit_bert::cpu::LIT_ISA
