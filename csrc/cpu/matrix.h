// Row-major matrix views, and the copies between them.
#pragma once

#include "cpu/vec.h"

#ifdef __clang__
#define LIT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define LIT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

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
};

using Floats = Matrix<float>;

// Room for a matrix in scratch memory, which takes any shape up to the one that it was made for.
// Rows are padded to whole vectors and to an odd number of cache lines, so that they do not compete
// for cache sets.
struct Buffer {
  float* data;
  int64_t stride;

  Floats shaped(int64_t rows, int64_t cols) const { return {data, rows, cols, stride}; }

  Floats zeroed(int64_t rows, int64_t cols) const {
    std::memset(data, 0, rows * stride * sizeof(float));
    return shaped(rows, cols);
  }
};

// Hands out buffers one after another. With no memory it only measures them.
struct Arena {
  float* memory;
  int64_t used = 0;

  Buffer take(int64_t rows, int64_t cols) {
    const Buffer buffer{memory ? memory + used : nullptr, (divide_up(cols, 16) | 1) * 16};
    used += rows * buffer.stride;
    return buffer;
  }
};

// The scratch memory that a set of buffers takes.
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

// Zeroes the lanes between each row's end and the next whole vector.
inline void clear_padding(Floats matrix) {
  const int64_t padding = round_up(matrix.cols, kLanes) - matrix.cols;
  for (int64_t row = 0; padding && row < matrix.rows; ++row) {
    std::memset(matrix[row] + matrix.cols, 0, padding * sizeof(float));
  }
}

// Moves bits untouched, so it serves packed pairs of bf16 too.
inline Floats transpose(Floats source, Buffer buffer) {
  using Quad = float __attribute__((vector_size(16)));
  const Floats target = buffer.shaped(source.cols, source.rows);
  const int64_t rows = source.rows / 4 * 4, cols = source.cols / 4 * 4;
  for (int64_t i = 0; i < rows; i += 4) {
    for (int64_t j = 0; j < cols; j += 4) {
      const Quad a = read<Quad>(source[i] + j), b = read<Quad>(source[i + 1] + j);
      const Quad c = read<Quad>(source[i + 2] + j), d = read<Quad>(source[i + 3] + j);
      const Quad ab01 = LIT_SHUFFLE(a, b, 0, 4, 1, 5), ab23 = LIT_SHUFFLE(a, b, 2, 6, 3, 7);
      const Quad cd01 = LIT_SHUFFLE(c, d, 0, 4, 1, 5), cd23 = LIT_SHUFFLE(c, d, 2, 6, 3, 7);
      const Quad turned[] = {
          LIT_SHUFFLE(ab01, cd01, 0, 1, 4, 5), LIT_SHUFFLE(ab01, cd01, 2, 3, 6, 7),
          LIT_SHUFFLE(ab23, cd23, 0, 1, 4, 5), LIT_SHUFFLE(ab23, cd23, 2, 3, 6, 7)};
      for (int n = 0; n < 4; ++n) std::memcpy(target[j + n] + i, &turned[n], sizeof(Quad));
    }
  }
  for (int64_t i = 0; i < source.rows; ++i) {
    for (int64_t j = i < rows ? cols : 0; j < source.cols; ++j) target[j][i] = source[i][j];
  }
  clear_padding(target);
  return target;
}

}  // namespace lit_bert::cpu::LIT_ISA
