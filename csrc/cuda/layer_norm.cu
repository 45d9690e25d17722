// LayerNorm(residual + dropout(x + bias)).
#include "cuda/columns.cuh"
#include "cuda/launch.cuh"

namespace lit_bert::cuda {
namespace {

constexpr int kForwardWarps = 4, kBackwardWarps = 8;

LIT_DEVICE float drop(float x, const Dropout& dropout, uint32_t row_key, int col) {
  if (!dropout.threshold) return x;
  return dropout.keeps(row_key, static_cast<uint32_t>(col)) ? x * dropout.scale : 0;
}

// Each warp handles one row. The second and third passes find the row in the cache.
template <class T>
__global__ void layer_norm_forward_kernel(const __grid_constant__ LayerNorm args,
                                          const Columns columns) {
  const int64_t row = int64_t{blockIdx.x} * kForwardWarps + warp();
  if (row >= args.x.shape[0]) return;
  T* sum = args.sum.at<T>(row);
  const uint32_t key = args.dropout.row_key(row);

  // The statistics use the sum after rounding, because the backward pass sees only that value.
  float total = 0, squares = 0;
  columns.for_each(lane(), kWarpSize, [&](int col, auto width) {
    auto x = load<width.value>(args.x.at<T>(row) + col);
    const auto bias = load_optional<width.value, float>(args.bias, 0, col);
    const auto residual = load_optional<width.value, T>(args.residual, row, col);
#pragma unroll
    for (int i = 0; i < width.value; ++i) {
      x[i] = drop(x[i] + bias[i], args.dropout, key, col + i) + residual[i];
      total += widen(narrow<T>(x[i]));
    }
    store(sum + col, x);
  });
  const float mean = reduce_lanes(total, Sum{}) / columns.count;
  columns.for_each(lane(), kWarpSize, [&](int col, auto width) {
    const auto x = load<width.value>(sum + col);
#pragma unroll
    for (int i = 0; i < width.value; ++i) squares += (x[i] - mean) * (x[i] - mean);
  });
  const float rstd = 1 / sqrtf(reduce_lanes(squares, Sum{}) / columns.count + args.eps);
  columns.for_each(lane(), kWarpSize, [&](int col, auto width) {
    auto x = load<width.value>(sum + col);
    const auto gamma = load<width.value>(args.gamma.at<float>() + col);
    const auto beta = load_optional<width.value, float>(args.beta, 0, col);
#pragma unroll
    for (int i = 0; i < width.value; ++i) x[i] = (x[i] - mean) * rstd * gamma[i] + beta[i];
    store(args.out.at<T>(row) + col, x);
  });
  if (lane() == 0) *args.stats.at<float>(row, 0) = mean, *args.stats.at<float>(row, 1) = rstd;
}

struct alignas(16) RowSummary {
  float mean, rstd;
  float shift, slope;  // The means of the normalized row's gradient, and of gradient * row.
};

template <class T>
LIT_DEVICE RowSummary summarise(const LayerNormGrads& args, const Columns& columns, int64_t row) {
  const float mean = *args.stats.at<float>(row, 0), rstd = *args.stats.at<float>(row, 1);
  float total = 0, along_normal = 0;
  columns.for_each(lane(), kWarpSize, [&](int col, auto width) {
    const auto sum = load<width.value>(args.sum.at<T>(row) + col);
    const auto grad = load<width.value>(args.grad_out.at<T>(row) + col);
    const auto gamma = load<width.value>(args.gamma.at<float>() + col);
#pragma unroll
    for (int i = 0; i < width.value; ++i) {
      total += grad[i] * gamma[i];
      along_normal += grad[i] * gamma[i] * ((sum[i] - mean) * rstd);
    }
  });
  return {mean, rstd, reduce_lanes(total, Sum{}) / columns.count,
          reduce_lanes(along_normal, Sum{}) / columns.count};
}

// Each block handles the rows of one partial sum. First each warp goes along rows. Then each thread
// goes down columns, so that the parameters' gradients are summed in registers.
template <class T>
__global__ void layer_norm_backward_kernel(const __grid_constant__ LayerNormGrads args,
                                           const Columns columns) {
  auto& summaries = shared_memory<RowSummary[kRowsPerPartial]>();
  const int64_t first = blockIdx.x * kRowsPerPartial;
  const int64_t end = min(first + kRowsPerPartial, args.sum.shape[0]);
  for (int64_t row = first + warp(); row < end; row += kBackwardWarps) {
    const RowSummary summary = summarise<T>(args, columns, row);
    if (lane() == 0) summaries[row - first] = summary;
  }
  __syncthreads();

  columns.for_each(threadIdx.x, blockDim.x, [&](int col, auto width) {
    const auto gamma = load<width.value>(args.gamma.at<float>() + col);
    Floats<width.value> grad_bias{}, grad_gamma{}, grad_beta{}, grad_x;
#pragma unroll 1
    for (int64_t row = first; row < end; ++row) {
      const auto [mean, rstd, shift, slope] = summaries[row - first];
      const uint32_t key = args.dropout.row_key(row);
      const auto sum = load<width.value>(args.sum.at<T>(row) + col);
      const auto grad = load<width.value>(args.grad_out.at<T>(row) + col);
      auto grad_sum = load_optional<width.value, T>(args.grad_sum, row, col);
#pragma unroll
      for (int i = 0; i < width.value; ++i) {
        const float normal = (sum[i] - mean) * rstd;
        if (columns.count > 1) grad_sum[i] += (grad[i] * gamma[i] - shift - normal * slope) * rstd;
        grad_x[i] = drop(grad_sum[i], args.dropout, key, col + i);
        grad_bias[i] += grad_x[i];
        grad_gamma[i] += grad[i] * normal;
        grad_beta[i] += grad[i];
      }
      store(args.grad_residual.at<T>(row) + col, grad_sum);
      store(args.grad_x.at<T>(row) + col, grad_x);
    }
    store(args.partials.at<float>(blockIdx.x, 0) + col, grad_bias);
    store(args.partials.at<float>(blockIdx.x, 1) + col, grad_gamma);
    store(args.partials.at<float>(blockIdx.x, 2) + col, grad_beta);
  });
}

}  // namespace

void layer_norm_forward(const LayerNorm& args) {
  const Columns columns(args.x.cols(), {&args.x, &args.residual, &args.bias, &args.gamma,
                                        &args.beta, &args.out, &args.sum});
  with_type(args.x.dtype, [&](auto type) {
    launch("layer_norm_forward", layer_norm_forward_kernel<decltype(type)>,
           {divide_up(args.x.shape[0], kForwardWarps)}, kForwardWarps * kWarpSize, 0, args,
           columns);
  });
}

void layer_norm_backward(const LayerNormGrads& args) {
  const Columns columns(args.sum.cols(), {&args.grad_out, &args.grad_sum, &args.sum, &args.gamma,
                                          &args.grad_x, &args.grad_residual, &args.partials});
  with_type(args.sum.dtype, [&](auto type) {
    launch("layer_norm_backward", layer_norm_backward_kernel<decltype(type)>,
           {args.partials.shape[0]}, kBackwardWarps * kWarpSize,
           kRowsPerPartial * sizeof(RowSummary), args, columns);
  });
}

}  // namespace lit_bert::cuda
