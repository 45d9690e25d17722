// GlobalPointer's scores, a tile at a time. A tile has a line for each start and a column for each
// end. One thread handles one head of one sequence, with all the types that share that head.
#pragma once

#include "common/pointer.h"
#include "cpu/parallel.h"
#include "cpu/product.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kStarts = 48, kEnds = 256;

struct Interval {
  int64_t first, end;

  int64_t size() const { return end - first; }
  bool has(int64_t index) const { return index >= first && index < end; }
};

struct PointerHead {
  int64_t sequence, head;
  Interval tokens, types;

  // The rows of the queries (side 0) or of the keys (side 1) for some of the batch's tokens.
  template <class T>
  Matrix<T> of(const Tensor& qk, int side, Interval rows) const {
    T* first = qk.at<T>(rows.first, head) + side * qk.strides[2];
    return {first, rows.size(), qk.cols(), qk.strides[0]};
  }
};

inline int64_t types_per_head(const Pointer& args) { return args.bias.shape[0] / args.qk.shape[1]; }

// Calls `body(head, arena)`. The arena has room for `floats` values.
template <class Body>
void for_each_head(const Pointer& args, int64_t floats, Body body) {
  const int64_t heads = args.qk.shape[1], types = types_per_head(args);
  parallel_for((args.cu_seqlens.shape[0] - 1) * heads, floats, [&](int64_t task, float* scratch) {
    const int64_t sequence = task / heads, head = task % heads;
    const int32_t* bounds = args.cu_seqlens.at<int32_t>(sequence);
    body(PointerHead{sequence, head, {bounds[0], bounds[1]}, {head * types, (head + 1) * types}},
         Arena{scratch});
  });
}

struct TileBuffers {
  Buffer q, k_t, products, scores;

  TileBuffers(Arena& arena, int64_t dim)
      : q(arena.take(kStarts, dim)),
        k_t(arena.take(dim, kEnds)),
        products(arena.take(kStarts, kEnds)),
        scores(arena.take(kStarts, kEnds)) {}
};

inline float pointer_scale(const Pointer& args) {
  return 1 / __builtin_sqrtf(static_cast<float>(args.qk.cols()));
}

struct PointerTile {
  Interval starts, ends;  // Tokens of the batch.
  Floats q;
  Floats products;  // Scaled. They are -inf outside the band, and in the padding to whole vectors.
  Floats scores;

  // Overwrites the scores with those of a type.
  void score(const Pointer& args, int64_t type) const {
    float of_end[kEnds] = {};
    std::memcpy(of_end, args.bias.at<float>(type, 1) + ends.first, ends.size() * sizeof(float));
    const Floats from = products, to = scores;
    for (int64_t i = 0; i < to.rows; ++i) {
      const float of_start = args.bias.at<float>(type, 0)[starts.first + i];
      for (int64_t j = 0; j < to.cols; j += kLanes) {
        store(to[i] + j, load(from[i] + j) + of_start + load(of_end + j));
      }
    }
  }

  void scale_and_mask(const Pointer& args) const {
    const float scale = pointer_scale(args);
    for (int64_t i = 0; i < products.rows; ++i) {
      const int64_t diagonal = starts.first + i - ends.first;
      const int32_t first = static_cast<int32_t>(larger(diagonal + args.low, 0));
      const int32_t end = static_cast<int32_t>(smaller(diagonal + args.high + 1, products.cols));
      for (int32_t j = 0; j < products.cols; j += kLanes) {
        const Ints cols = lane_numbers() + j, is_allowed = (cols >= first) & (cols < end);
        store(products[i] + j, is_allowed ? load(products[i] + j) * scale : splat(-kInfinity));
      }
    }
  }
};

LIT_INLINE Vec line_maxima(const float* line, int64_t cols) {
  Vec peak = splat(-kInfinity);
  for (int64_t j = 0; j < cols; j += kLanes) peak = max(peak, load(line + j));
  return peak;
}

// Calls `body(ends)` for each block of a head's ends.
template <class Body>
void for_each_block(const PointerHead& head, Body body) {
  for (int64_t first = head.tokens.first; first < head.tokens.end; first += kEnds) {
    body(Interval{first, smaller(first + kEnds, head.tokens.end)});
  }
}

// Calls `body(tile)` for the tiles of a block of ends. They cover little more than the band.
template <class T, class Body>
void for_each_tile(const Pointer& args, const PointerHead& head, Interval block,
                   const TileBuffers& buffers, Body body) {
  const Floats k_t =
      pack_transposed(across<FloatEngine>(head.of<T>(args.qk, 1, block)), buffers.k_t);
  const Interval reach{larger(head.tokens.first, block.first - args.high),
                       smaller(head.tokens.end, block.end - args.low)};
  Lookahead none;
  for (int64_t first = reach.first; first < reach.end; first += kStarts) {
    const Interval starts{first, smaller(first + kStarts, reach.end)};
    const int64_t skipped = larger(0, first + args.low - block.first) / kLanes * kLanes;
    const Interval ends{block.first + skipped, smaller(block.end, starts.end + args.high)};
    const PointerTile tile{starts, ends,
                           pack(across<FloatEngine>(head.of<T>(args.qk, 0, starts)), buffers.q),
                           buffers.products.shaped(starts.size(), ends.size()),
                           buffers.scores.shaped(starts.size(), ends.size())};
    multiply<FloatEngine>(tile.q, k_t.col_block(skipped, ends.size()), tile.products, false, none);
    tile.scale_and_mask(args);
    body(tile);
  }
}

// Calls `body(tile, type)` with the scores of each tile of each of a head's types.
template <class T, class Body>
void for_all_scores(const Pointer& args, const PointerHead& head, const TileBuffers& buffers,
                    Body body) {
  for_each_block(head, [&](Interval block) {
    for_each_tile<T>(args, head, block, buffers, [&](const PointerTile& tile) {
      for (int64_t type = head.types.first; type < head.types.end; ++type) {
        tile.score(args, type);
        body(tile, type);
      }
    });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
