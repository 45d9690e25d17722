// activation(x + bias), and its gated form. Each thread processes fixed columns of a few rows.
#include "cuda/columns.cuh"
#include "cuda/launch.cuh"

namespace lit_bert::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kForwardRows = 8;

// The compiler removes the slope from the forward pass.
struct Curve {
  float value, slope;
};

LIT_DEVICE Curve curve(ActivationKind kind, float x) {
  if (kind == ActivationKind::kGelu) {
    const float gate = 0.5f + 0.5f * erff(x * 0.70710678f);
    return {x * gate, gate + x * expf(x * x * -0.5f) * 0.39894228f};
  }
  if (kind == ActivationKind::kGeluTanh) {
    constexpr float kLinear = 0.79788456f, kCubic = kLinear * 0.044715f;
    const float gate = 0.5f + 0.5f * tanhf(x * (x * x * kCubic + kLinear));
    return {x * gate, gate + 2 * x * gate * (1 - gate) * (x * x * (3 * kCubic) + kLinear)};
  }
  if (kind == ActivationKind::kSilu) {
    const float gate = 1 / (1 + expf(-x));
    return {x * gate, gate + x * gate * (1 - gate)};
  }
  return {x < 0 ? 0 : x, x > 0 ? 1.f : 0.f};
}

template <class Body>
LIT_DEVICE void for_own_columns(const Columns& columns, Body body) {
  columns.for_each(blockIdx.y * kThreads + threadIdx.x, gridDim.y * kThreads, body);
}

// A thread's columns of an operand, with their bias and its gradient in registers.
template <int kWidth, class T>
struct Operand {
  const Tensor& x;
  int col;
  Floats<kWidth> bias, grad_bias{};

  LIT_DEVICE Operand(const Biased& sum, int first)
      : x(sum.x), col(first), bias(load_optional<kWidth, float>(sum.bias, 0, col)) {}

  LIT_DEVICE Floats<kWidth> at(int64_t row) const {
    auto sum = load<kWidth>(x.at<T>(row) + col);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum[i] += bias[i];
    return sum;
  }

  LIT_DEVICE void write_grad(const Biased& grads, int64_t row, const Floats<kWidth>& grad) {
    store(grads.x.at<T>(row) + col, grad);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) grad_bias[i] += grad[i];
  }

  LIT_DEVICE void write_partial(const Biased& grads) const {
    if (grads.bias.data) store(grads.bias.at<float>(blockIdx.x) + col, grad_bias);
  }
};

template <int kWidth>
LIT_DEVICE Floats<kWidth> times(Floats<kWidth> a, const Floats<kWidth>& b) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) a[i] *= b[i];
  return a;
}

template <class T>
__global__ void activation_forward_kernel(const __grid_constant__ Activation args,
                                          const Columns columns) {
  const int64_t first = blockIdx.x * kForwardRows;
  const int64_t end = min(first + kForwardRows, args.out.shape[0]);
  for_own_columns(columns, [&](int col, auto width) {
    const Operand<width.value, T> input(args.input, col), factor(args.factor, col);
#pragma unroll 1
    for (int64_t row = first; row < end; ++row) {
      auto x = input.at(row);
#pragma unroll
      for (int i = 0; i < width.value; ++i) x[i] = curve(args.kind, x[i]).value;
      store(args.out.at<T>(row) + col, factor.x.data ? times(x, factor.at(row)) : x);
    }
  });
}

template <class T>
__global__ void activation_backward_kernel(const __grid_constant__ Activation args,
                                           const __grid_constant__ Operands grads,
                                           const Columns columns) {
  const int64_t first = blockIdx.x * kRowsPerPartial;
  const int64_t end = min(first + kRowsPerPartial, args.out.shape[0]);
  for_own_columns(columns, [&](int col, auto width) {
    Operand<width.value, T> input(args.input, col), factor(args.factor, col);
#pragma unroll 1
    for (int64_t row = first; row < end; ++row) {
      const auto x = input.at(row);
      auto grad = load<width.value>(args.out.at<T>(row) + col);
      Floats<width.value> values, slopes;
#pragma unroll
      for (int i = 0; i < width.value; ++i) {
        const Curve point = curve(args.kind, x[i]);
        values[i] = point.value, slopes[i] = point.slope;
      }
      if (factor.x.data) {
        factor.write_grad(grads.factor, row, times(grad, values));
        grad = times(grad, factor.at(row));
      }
      input.write_grad(grads.input, row, times(grad, slopes));
    }
    input.write_partial(grads.input);
    factor.write_partial(grads.factor);
  });
}

Grid grid_for(const Tensor& x, int64_t rows_per_block, const Columns& columns) {
  return {divide_up(x.shape[0], rows_per_block),
          std::min<int64_t>(divide_up(columns.packs(), kThreads), UINT16_MAX)};
}

}  // namespace

void activation_forward(const Activation& args) {
  const Columns columns(args.out.cols(), {&args.out, &args.input.x, &args.input.bias,
                                          &args.factor.x, &args.factor.bias});
  with_type(args.out.dtype, [&](auto type) {
    launch("activation_forward", activation_forward_kernel<decltype(type)>,
           grid_for(args.out, kForwardRows, columns), kThreads, 0, args, columns);
  });
}

void activation_backward(const Activation& args, const Operands& grads) {
  const Columns columns(args.out.cols(), {&args.out, &args.input.x, &args.input.bias,
                                          &args.factor.x, &args.factor.bias, &grads.input.x,
                                          &grads.input.bias, &grads.factor.x, &grads.factor.bias});
  with_type(args.out.dtype, [&](auto type) {
    launch("activation_backward", activation_backward_kernel<decltype(type)>,
           grid_for(args.out, kRowsPerPartial, columns), kThreads, 0, args, grads, columns);
  });
}

}  // namespace lit_bert::cuda
