// GlobalPointer's loss: for each sequence and type, two terms of the form log(1 + sum of e^x). The
// backward pass computes each tile again. A name that ends in _t is a transpose.
#pragma once

#include "cpu/pointer.h"

namespace lit_bert::cpu::LIT_ISA {

// Calls `body(line, column, score)` for the tile's allowed gold pairs, and sets their scores to
// -inf. Subtracting them from the sum of all pairs would cancel the others, which are far smaller.
template <class Body>
void take_gold(const Pointer& args, const Tensor& gold, const PointerTile& tile, int64_t type,
               Body body) {
  const int64_t tokens = args.qk.shape[0], *cells = gold.at<int64_t>();
  const Interval lines{(type * tokens + tile.starts.first) * tokens,
                       (type * tokens + tile.starts.end) * tokens};
  int64_t index = 0;
  for (int64_t past = gold.cols(); index < past;) {
    const int64_t middle = (index + past) / 2;
    if (cells[middle] < lines.first) {
      index = middle + 1;
    } else {
      past = middle;
    }
  }
  for (; index < gold.cols() && lines.has(cells[index]); ++index) {
    const int64_t i = (cells[index] - lines.first) / tokens, end = cells[index] % tokens;
    if (!tile.ends.has(end)) continue;
    const int64_t j = end - tile.ends.first;
    if (tile.scores[i][j] != -kInfinity) body(i, j, tile.scores[i][j]);
    tile.scores[i][j] = -kInfinity;
  }
}

// A term while it is summed: `total` is the sum of e^(x - peak). Both start at zero.
struct RunningTerm {
  float &peak, &total;

  explicit RunningTerm(float* pair) : peak(pair[0]), total(pair[1]) {}

  void raise_peak(float x) {
    if (x <= peak) return;
    total *= __builtin_expf(peak - x);
    peak = x;
  }

  void add(float x) {
    raise_peak(x);
    total += __builtin_expf(x - peak);
  }

  void add(Floats scores) {
    Vec largest{}, sum{};
    for (int64_t i = 0; i < scores.rows; ++i) {
      largest = max(largest, line_maxima(scores[i], scores.cols));
    }
    raise_peak(max_lanes(largest));
    const float shift = peak;
    for (int64_t i = 0; i < scores.rows; ++i) {
      Vec line{};
      for (int64_t j = 0; j < scores.cols; j += kLanes) line += exp(load(scores[i] + j) - shift);
      sum += line;
    }
    total += sum_lanes(sum);
  }

  float value() const {
    return static_cast<float>(peak + __builtin_log1p(total + __builtin_expm1(-peak)));
  }
};

struct PointerLossBuffers : TileBuffers {
  Buffer running;

  PointerLossBuffers(Arena& arena, int64_t dim, int64_t types)
      : TileBuffers(arena, dim), running(arena.take(types, 4)) {}
};

template <class T>
void pointer_loss(const Pointer& args, const PointerLoss& loss) {
  const int64_t dim = args.qk.cols(), types = types_per_head(args);
  const int64_t floats = floats_for<PointerLossBuffers>(dim, types);
  for_each_head(args, floats, [&](const PointerHead& head, Arena arena) {
    const PointerLossBuffers buffers(arena, dim, types);
    const Floats running = buffers.running.zeroed(types, 4);
    const auto term = [&](int64_t type, int of_gold) {
      return RunningTerm(running[type - head.types.first] + 2 * of_gold);
    };
    for_all_scores<T>(args, head, buffers, [&](const PointerTile& tile, int64_t type) {
      take_gold(args, loss.gold, tile, type,
                [&](int64_t, int64_t, float score) { term(type, 1).add(-score); });
      term(type, 0).add(tile.scores);
    });
    for (int64_t type = head.types.first; type < head.types.end; ++type) {
      float* terms = loss.terms.at<float>(head.sequence, type);
      terms[0] = term(type, 0).value(), terms[1] = term(type, 1).value();
    }
  });
}

// Adds the gradient of one type's scores to those of the tile's products and of the type's biases.
inline void backpropagate_type(const Pointer& args, const PointerLoss& loss,
                               const PointerGrads& grads, const PointerTile& tile, int64_t sequence,
                               int64_t type, const Floats grad_products) {
  const float* terms = loss.terms.at<float>(sequence, type);
  float of_start[kStarts] = {}, of_end[kEnds] = {};
  tile.score(args, type);
  take_gold(args, loss.gold, tile, type, [&](int64_t i, int64_t j, float score) {
    const float grad = -__builtin_expf(-score - terms[1]);
    grad_products[i][j] += grad, of_start[i] += grad, of_end[j] += grad;
  });
  const Floats scores = tile.scores;
  const float shift = terms[0];
  for (int64_t i = 0; i < scores.rows; ++i) {
    Vec line{};
    for (int64_t j = 0; j < scores.cols; j += kLanes) {
      const Vec grad = exp(load(scores[i] + j) - shift);
      line += grad;
      add_to(of_end + j, grad, Whole{});
      add_to(grad_products[i] + j, grad, Whole{});
    }
    of_start[i] += fold_lanes(line);
  }
  const auto add_bias = [&](int side, Interval tokens, const float* sums) {
    float* target = grads.bias.at<float>(type, side) + tokens.first;
    for (int64_t i = 0; i < tokens.size(); ++i) target[i] += sums[i] * grads.total;
  };
  add_bias(0, tile.starts, of_start);
  add_bias(1, tile.ends, of_end);
}

template <class T>
void copy_scaled(Floats source, float factor, Matrix<T> target) {
  for (int64_t row = 0; row < source.rows; ++row) {
    for_each_vector(source.cols, [&](int64_t col, auto count) {
      store(target[row] + col, load(source[row] + col) * factor, count);
    });
  }
}

struct PointerGradientBuffers : TileBuffers {
  Buffer k, q_t, grad_products, grad_q, grad_k_t;

  PointerGradientBuffers(Arena& arena, int64_t dim, int64_t length)
      : TileBuffers(arena, dim),
        k(arena.take(kEnds, dim)),
        q_t(arena.take(dim, kStarts)),
        grad_products(arena.take(kStarts, kEnds)),
        grad_q(arena.take(length, dim)),
        grad_k_t(arena.take(dim, kEnds)) {}
};

template <class T>
void backpropagate_head(const Pointer& args, const PointerLoss& loss, const PointerGrads& grads,
                        const PointerHead& head, const PointerGradientBuffers& buffers) {
  const int64_t dim = args.qk.cols();
  const float factor = grads.total * pointer_scale(args);
  const Floats grad_q = buffers.grad_q.zeroed(head.tokens.size(), dim);
  Lookahead none;
  for_each_block(head, [&](Interval block) {
    const Floats k = pack(across<FloatEngine>(head.of<T>(args.qk, 1, block)), buffers.k);
    const Floats grad_k_t = buffers.grad_k_t.zeroed(dim, block.size());
    for_each_tile<T>(args, head, block, buffers, [&](const PointerTile& tile) {
      const Floats grad = buffers.grad_products.zeroed(tile.starts.size(), tile.ends.size());
      for (int64_t type = head.types.first; type < head.types.end; ++type) {
        backpropagate_type(args, loss, grads, tile, head.sequence, type, grad);
      }
      const int64_t line = tile.starts.first - head.tokens.first;
      const int64_t col = tile.ends.first - block.first;
      multiply<FloatEngine>(grad, k.row_block(col, grad.cols), grad_q.row_block(line, grad.rows),
                            true, none);
      multiply<FloatEngine>(transpose(tile.q, buffers.q_t), grad,
                            grad_k_t.col_block(col, grad.cols), true, none);
    });
    copy_scaled(transpose(grad_k_t, buffers.k), factor, head.of<T>(grads.qk, 1, block));
  });
  copy_scaled(grad_q, factor, head.of<T>(grads.qk, 0, head.tokens));
}

template <class T>
void pointer_backward(const Pointer& args, const PointerLoss& loss, const PointerGrads& grads) {
  const int64_t dim = args.qk.cols();
  const int32_t* bounds = args.cu_seqlens.at<int32_t>();
  int64_t longest = 0;
  for (int64_t row = 1; row < args.cu_seqlens.cols(); ++row) {
    longest = larger(longest, bounds[row] - bounds[row - 1]);
  }
  const int64_t floats = floats_for<PointerGradientBuffers>(dim, longest);
  for_each_head(args, floats, [&](const PointerHead& head, Arena arena) {
    backpropagate_head<T>(args, loss, grads, head, PointerGradientBuffers(arena, dim, longest));
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
