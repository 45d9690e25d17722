// Rotary positions. Each block handles one token, and a few threads share each of its heads.
#include "cuda/columns.cuh"
#include "cuda/launch.cuh"

namespace lit_bert::cuda {
namespace {

constexpr int kThreads = 128, kThreadsPerHead = 8;

LIT_DEVICE void turn(float& a, float& b, float cos, float sin) {
  const float turned_a = a * cos - b * sin;
  b = b * cos + a * sin;
  a = turned_a;
}

// Two runs of columns hold the pairs: one in each half of the head, or one after the other.
template <int kWidth, class T>
LIT_DEVICE void turn_pairs(const Rotary& args, int part, int pair, const T* x, T* out) {
  const int pairs = static_cast<int>(args.table.shape[2]);
  const int first = args.adjacent ? 2 * pair : pair;
  const int second = first + (args.adjacent ? kWidth : pairs);
  Floats<kWidth> runs[2] = {load<kWidth>(x + first), load<kWidth>(x + second)};
  if (part < args.turned_parts) {
    const auto cos = load<kWidth>(args.table.at<float>(blockIdx.x, 0) + pair);
    const auto sin = load<kWidth>(args.table.at<float>(blockIdx.x, 1) + pair);
    const auto column = [&](int col) -> float& { return runs[col / kWidth][col % kWidth]; };
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (args.adjacent) turn(column(2 * i), column(2 * i + 1), cos[i], sin[i] * args.direction);
      if (!args.adjacent) turn(column(i), column(kWidth + i), cos[i], sin[i] * args.direction);
    }
  }
  store(out + first, runs[0]);
  store(out + second, runs[1]);
}

template <class T>
__global__ void rotate_kernel(const __grid_constant__ Rotary args, const Columns pairs) {
  const int heads = static_cast<int>(args.qkv.shape[2]);
#pragma unroll 1
  for (int i = threadIdx.x / kThreadsPerHead; i < 3 * heads; i += kThreads / kThreadsPerHead) {
    const int part = i / heads, head = i % heads;
    const T* x = args.qkv.at<T>(blockIdx.x, part) + head * args.qkv.strides[2];
    T* out = args.out.at<T>(blockIdx.x, part) + head * args.out.strides[2];
    pairs.for_each(threadIdx.x % kThreadsPerHead, kThreadsPerHead, [&](int pair, auto width) {
      turn_pairs<width.value>(args, part, pair, x, out);
    });
  }
}

}  // namespace

void rotate(const Rotary& args) {
  Columns pairs(args.table.cols(), {&args.qkv, &args.table, &args.out});
  if (pairs.count % Columns::kWide) pairs.wide = 0;  // A head's second half is not aligned.
  with_type(args.qkv.dtype, [&](auto type) {
    launch("rotate", rotate_kernel<decltype(type)>, {args.qkv.shape[0]}, kThreads, 0, args, pairs);
  });
}

}  // namespace lit_bert::cuda
