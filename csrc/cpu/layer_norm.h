// LayerNorm(residual + dropout(x + bias)), a row at a time.
#pragma once

#include "cpu/parallel.h"

namespace lit_bert::cpu::LIT_ISA {

LIT_INLINE Vec drop(Vec x, const Dropout& dropout, uint32_t row_key, int64_t col) {
  if (!dropout.threshold) return x;
  const Bits cols = Bits(lane_numbers()) + static_cast<uint32_t>(col);
  return dropout.keeps(row_key, cols) ? x * dropout.scale : Vec{};
}

// A sum over a row, with a partial sum in each lane.
struct LaneSum {
  Vec lanes{};

  LIT_INLINE void add(Vec x) { lanes += x; }
  LIT_INLINE float total() const { return sum_lanes(lanes); }
};

// `x` stands for that row of `args.x`.
template <class Sum, class T>
void normalize_row(const LayerNorm& args, int64_t row, const T* x) {
  const int64_t cols = args.sum.cols();
  const float *bias = args.bias.at<float>(), *gamma = args.gamma.at<float>();
  const float* beta = args.beta.at<float>();
  const T* residual = args.residual.at<T>(row);
  T *sum = args.sum.at<T>(row), *out = args.out.at<T>(row);
  const Dropout dropout = args.dropout;
  const uint32_t key = dropout.row_key(row);

  // The statistics use the sum after rounding, because the backward pass sees only that value.
  Sum values, squares;
  for_each_vector(cols, [&](int64_t col, auto count) {
    Vec value = load(x + col, count);
    if (bias) value += load(bias + col, count);
    value = drop(value, dropout, key, col);
    if (residual) value += load(residual + col, count);
    store(sum + col, value, count);
    values.add(load(sum + col, count));
  });
  const float mean = values.total() / static_cast<float>(cols);
  for_each_vector(cols, [&](int64_t col, auto count) {
    const Vec centred = fill_tail(load(sum + col, count) - mean, count, 0);
    squares.add(centred * centred);
  });
  const float rstd = 1 / __builtin_sqrtf(squares.total() / static_cast<float>(cols) + args.eps);
  for_each_vector(cols, [&](int64_t col, auto count) {
    const Vec normal = (load(sum + col, count) - mean) * rstd;
    const Vec shift = beta ? load(beta + col, count) : Vec{};
    store(out + col, normal * load(gamma + col, count) + shift, count);
  });
  if (!args.stats.data) return;
  *args.stats.at<float>(row, 0) = mean;
  *args.stats.at<float>(row, 1) = rstd;
}

template <class T, class Sum = LaneSum>
void layer_norm_forward(const LayerNorm& args) {
  parallel_rows(args.sum.shape[0],
                [&](int64_t row) { normalize_row<Sum>(args, row, args.x.at<T>(row)); });
}

template <class T>
void layer_norm_backward(const LayerNormGrads& args) {
  const int64_t cols = args.sum.cols();
  const float* gamma = args.gamma.at<float>();
  parallel_rows(args.sum.shape[0], [&](int64_t row) {
    const T *sum = args.sum.at<T>(row), *grad_out = args.grad_out.at<T>(row);
    const T* grad_carried = args.grad_sum.at<T>(row);
    T *grad_x = args.grad_x.at<T>(row), *grad_residual = args.grad_residual.at<T>(row);
    float* grad_bias = args.partials.at<float>(row / kRowsPerPartial, 0);
    float* grad_gamma = args.partials.at<float>(row / kRowsPerPartial, 1);
    float* grad_beta = args.partials.at<float>(row / kRowsPerPartial, 2);
    if (row % kRowsPerPartial == 0) {
      float* const partials[] = {grad_bias, grad_gamma, grad_beta};
      for (float* partial : partials) std::memset(partial, 0, cols * sizeof(float));
    }
    const float mean = *args.stats.at<float>(row, 0), rstd = *args.stats.at<float>(row, 1);
    const Dropout dropout = args.dropout;
    const uint32_t key = dropout.row_key(row);

    Vec total{}, along_normal{};
    for_each_vector(cols, [&](int64_t col, auto count) {
      const Vec normal = (load(sum + col, count) - mean) * rstd, grad = load(grad_out + col, count);
      const Vec grad_normal = grad * load(gamma + col, count);
      total += grad_normal;
      along_normal += grad_normal * normal;
      add_to(grad_gamma + col, grad * normal, count);
      add_to(grad_beta + col, grad, count);
    });
    const float shift = sum_lanes(total) / static_cast<float>(cols);
    const float slope = sum_lanes(along_normal) / static_cast<float>(cols);
    for_each_vector(cols, [&](int64_t col, auto count) {
      const Vec normal = (load(sum + col, count) - mean) * rstd;
      const Vec grad_normal = load(grad_out + col, count) * load(gamma + col, count);
      Vec grad_sum = cols > 1 ? (grad_normal - shift - normal * slope) * rstd : Vec{};
      if (grad_carried) grad_sum += load(grad_carried + col, count);
      const Vec grad = drop(grad_sum, dropout, key, col);
      store(grad_residual + col, grad_sum, count);
      store(grad_x + col, grad, count);
      add_to(grad_bias + col, grad, count);
    });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
