// A large matrix product, for the processors on which PyTorch's is slow (lit_bert/ops/linear.py).
//
// Each thread takes a piece of the result and packs its own operands, so threads never wait for
// each other. Six rows of a stay in L1 while a block of b streams from L2.
#pragma once

#include "cpu/parallel.h"
#include "cpu/product.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kDepth = 256;      // Of k, packed at a time.
constexpr int64_t kBlockCols = 256;  // Of b, packed at a time.
constexpr int64_t kPieceRows = 1536;

struct MatmulBuffers {
  Buffer a, staging, panels;

  explicit MatmulBuffers(Arena& arena)
      : a(arena.take(kPieceRows, kDepth)),
        staging(arena.take(kDepth, kDepth)),
        panels(arena.take(kDepth, kBlockCols)) {}

  // The columns of b from `col`, a tile wide and dense, so that they are read in one stream.
  Buffer panel(int64_t col) const { return {panels.data + col * kDepth, kTileCols}; }
};

inline Floats as_floats(Floats source, Buffer) { return source; }

inline Floats as_floats(Matrix<BFloat16> source, Buffer buffer) {
  return FloatEngine::across(source, buffer);
}

// Copies `rows` x `cols` of `source` from (row, col), whichever way it lies in memory.
template <class T>
void pack(const Tensor& source, int64_t row, int64_t col, int64_t rows, int64_t cols, Buffer target,
          Buffer staging) {
  T* corner = source.at<T>(row, col);
  if (source.strides[1] == 1) {
    FloatEngine::across(Matrix<T>{corner, rows, cols, source.strides[0]}, target);
  } else {
    transpose(as_floats(Matrix<T>{corner, cols, rows, source.strides[1]}, staging), target);
  }
}

// Computes `c`, the piece of the result whose corner is at (row, col).
template <class T>
void matmul_piece(const Matmul& args, int64_t row, int64_t col, Floats c, MatmulBuffers buffers) {
  for (int64_t k = 0; k < args.a.shape[1]; k += kDepth) {
    const int64_t depth = smaller(kDepth, args.a.shape[1] - k);
    const bool accumulate = k > 0 || args.accumulate || args.bias.data;
    const Floats a = buffers.a.shaped(c.rows, depth);
    for (int64_t i = 0; i < c.rows; i += 64) {
      pack<T>(args.a, row + i, k, smaller(64, c.rows - i), depth, {a[i], a.stride},
              buffers.staging);
    }
    for (int64_t first = 0; first < c.cols; first += kBlockCols) {
      const Floats block = c.col_block(first, kBlockCols);
      for (int64_t j = 0; j < block.cols; j += kTileCols) {
        pack<T>(args.b, k, col + first + j, depth, smaller(kTileCols, block.cols - j),
                buffers.panel(j), buffers.staging);
      }
      for (int64_t i = 0; i < block.rows; i += kTileRows) {
        for (int64_t j = 0; j < block.cols; j += kTileCols) {
          multiply_tile<FloatEngine>(
              a.row_block(i, kTileRows), buffers.panel(j).shaped(depth, kTileCols),
              block.row_block(i, kTileRows).col_block(j, kTileCols), accumulate);
        }
      }
    }
  }
}

template <class T>
void matmul(const Matmul& args) {
  const Floats out{args.out.at<float>(), args.out.shape[0], args.out.shape[1], args.out.strides[0]};
  if (out.rows == 0 || out.cols == 0) return;

  // Cut the longer side of the pieces until every thread gets the same number of them.
  const int64_t threads = out.rows * out.cols * args.a.shape[1] < (1 << 18) ? 1 : thread_count();
  int64_t down = divide_up(out.rows, kPieceRows), across = 1;
  while (down * across % threads != 0) ++(out.rows / down > out.cols / across ? down : across);
  const int64_t rows = round_up(divide_up(out.rows, down), kTileRows);
  const int64_t cols = round_up(divide_up(out.cols, across), kTileCols);
  down = divide_up(out.rows, rows);
  across = divide_up(out.cols, cols);

  parallel_for(down * across, floats_for<MatmulBuffers>(), [&](int64_t piece, float* scratch) {
    const int64_t row = piece / across * rows, col = piece % across * cols;
    const Floats c = out.row_block(row, rows).col_block(col, cols);
    if (args.bias.data) copy(Floats{args.bias.at<float>(col), c.rows, c.cols, 0}, c);
    Arena arena{scratch};
    matmul_piece<T>(args, row, col, c, MatmulBuffers(arena));
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
