// Rotary positions, a token at a time.
#pragma once

#include "cpu/parallel.h"

namespace lit_bert::cpu::LIT_ISA {

// `a` and `b` hold `count` consecutive columns each. Moves the even ones to `a`, the odd to `b`.
LIT_INLINE void separate(Vec& a, Vec& b, int count) {
  const auto pick = [=](Ints cols) {
    return shuffle(a, b, (cols < count ? cols : cols - count + kLanes) & (2 * kLanes - 1));
  };
  a = pick(2 * lane_numbers()), b = pick(2 * lane_numbers() + 1);
}

// Undoes `separate`.
LIT_INLINE void interleave(Vec& a, Vec& b, int count) {
  const auto pick = [=](Ints cols) { return shuffle(a, b, (cols >> 1) + (cols & 1) * kLanes); };
  a = pick(lane_numbers()), b = pick(lane_numbers() + count);
}

template <class T>
void turn_head(const Rotary& args, int64_t token, const T* x, T* out) {
  const float *cosines = args.table.at<float>(token, 0), *sines = args.table.at<float>(token, 1);
  const int64_t pairs = args.table.cols();
  const bool adjacent = args.adjacent;
  const float direction = args.direction;
  for_each_vector(pairs, [=](int64_t pair, auto count) {
    const int lanes = static_cast<int>(smaller(kLanes, pairs - pair));
    const int64_t first = adjacent ? 2 * pair : pair, second = first + (adjacent ? lanes : pairs);
    const Vec cos = load(cosines + pair, count), sin = load(sines + pair, count) * direction;
    Vec a = load(x + first, count), b = load(x + second, count);
    if (adjacent) separate(a, b, lanes);
    Vec turned_a = a * cos - b * sin, turned_b = b * cos + a * sin;
    if (adjacent) interleave(turned_a, turned_b, lanes);
    store(out + first, turned_a, count);
    store(out + second, turned_b, count);
  });
}

template <class T>
void rotate(const Rotary& args) {
  parallel_rows(args.qkv.shape[0], [&](int64_t token) {
    for (int part = 0; part < 3; ++part) {
      for (int64_t head = 0; head < args.qkv.shape[2]; ++head) {
        const T* x = args.qkv.at<T>(token, part) + head * args.qkv.strides[2];
        T* out = args.out.at<T>(token, part) + head * args.out.strides[2];
        if (part < args.turned_parts) {
          turn_head(args, token, x, out);
        } else {
          std::memcpy(out, x, args.qkv.cols() * sizeof(T));
        }
      }
    }
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
