// Rotates a row and rounds it to int8, in the order of lit_bert/ops/int8_reference.py.
#pragma once

#include "cpu/int8_kernels.h"
#include "cpu/vec.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int kChunk = 16, kChunkVectors = kChunk / kLanes;

// Sums the vectors and then their lanes by repeated halving, which is one order at any width.
template <int Count>
LIT_INLINE float fold(Vec (&parts)[Count]) {
#pragma GCC unroll 4
  for (int half = Count / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
    for (int i = 0; i < half; ++i) parts[i] += parts[i + half];
  }
  return fold_lanes(parts[0]);
}

// A sum over a row, which has 16 partial sums at any width of vectors. They take turns by moving up
// one place, which keeps them in registers, and does not change what `fold` adds to what.
struct FixedOrderSum {
  Vec parts[kChunkVectors] = {};

  LIT_INLINE void add(Vec x) {
    const Vec first = parts[0] + x;
    for (int i = 1; i < kChunkVectors; ++i) parts[i - 1] = parts[i];
    parts[kChunkVectors - 1] = first;
  }
  LIT_INLINE float total() { return fold(parts); }
};

// The Hadamard transform across the vectors, in each lane.
template <int Count>
LIT_INLINE void mix_vectors(Vec (&x)[Count]) {
#pragma GCC unroll 4
  for (int distance = 1; distance < Count; distance *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) {
      if (i & distance) continue;
      const Vec a = x[i], b = x[i + distance];
      x[i] = a + b, x[i + distance] = a - b;
    }
  }
}

// The Hadamard transform across the lanes.
LIT_INLINE Vec mix_lanes(Vec x) {
#pragma GCC unroll 4
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Bits signs = Bits((lane_numbers() & distance) != 0) << 31;
    x = shuffle(x, x, lane_numbers() ^ distance) + Vec(Bits(x) ^ signs);
  }
  return x;
}

template <int Parts>
void mix_parts(float* row, int64_t size) {
  const int64_t part = size / Parts;
  for (int64_t col = 0; col < part; col += kLanes) {
    Vec x[Parts];
#pragma GCC unroll 16
    for (int i = 0; i < Parts; ++i) x[i] = load(row + i * part + col);
    mix_vectors(x);
#pragma GCC unroll 16
    for (int i = 0; i < Parts; ++i) store(row + i * part + col, x[i]);
  }
}

// Writes `size` values to `row`, from the `inputs` values of `x` and zeros.
inline void spread_outliers(const float* x, int64_t inputs, const float* factors, float* row,
                            int64_t size) {
  if (inputs < size) {
    std::memcpy(row, x, inputs * sizeof(float));
    std::memset(row + inputs, 0, (size - inputs) * sizeof(float));
    x = row;
  }
  for (int64_t col = 0; col < size; col += kChunk) {
    Vec chunk[kChunkVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kChunkVectors; ++i) {
      chunk[i] = mix_lanes(load(x + col + i * kLanes) * load(factors + col + i * kLanes));
    }
    mix_vectors(chunk);
#pragma GCC unroll 4
    for (int i = 0; i < kChunkVectors; ++i) store(row + col + i * kLanes, chunk[i]);
  }
  if (size % (16 * kChunk) == 0) return mix_parts<16>(row, size);
  size % (8 * kChunk) == 0 ? mix_parts<8>(row, size) : mix_parts<4>(row, size);
}

// The smallest step that keeps the row within the limits that make the products exact.
template <bool IsWeight>
float step_for(const float* row, int64_t size) {
  constexpr int kVectors = kGroup / kLanes;
  Vec peak{};
  float longest = 0, all = 0;
  for (int64_t col = 0; col < size; col += kGroup) {
    Vec squares[kVectors], group_peak{};
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      const Vec x = load(row + col + i * kLanes);
      squares[i] = x * x;
      group_peak = i ? max(group_peak, abs(x)) : abs(x);
      if (IsWeight && i < kVectors / 2) {
        group_peak = max(group_peak, abs(x + load(row + col + i * kLanes + kRunWords)));
      }
    }
    peak = max(peak, group_peak);
    const float length = fold(squares);
    longest = length > longest ? length : longest;
    all += length;
  }
  const Vec by_peak = splat(max_lanes(peak) * (1.f / 127));
  const Vec by_length = splat(__builtin_sqrtf(longest) * (1.f / 178));
  // A maximum would drop a NaN, and the row would then look sound.
  return max(max(by_peak, by_length), splat(0x1p-50f))[0] + all * 0;
}

// Writes each run's words `run_stride` apart, and returns the step. `room` must hold all the runs.
template <bool IsWeight>
float quantize_row(const float* x, int64_t inputs, const float* factors, float* room,
                   uint32_t* words, int64_t run_stride) {
  // Adding this leaves the nearest integer in the lowest byte.
  constexpr float kRounder = 12582912.f + (IsWeight ? 0 : kTokenOffset);
  const int64_t size = round_up(inputs, kRun);
  spread_outliers(x, inputs, factors, room, size);
  const float step = step_for<IsWeight>(room, size), scale = 1 / step;
  for (const float* run = room; run < room + size; run += kRun, words += run_stride) {
#pragma GCC unroll 4
    for (int word = 0; word < kRunWords; word += kLanes) {
      const auto byte = [&](int i) {
        return (Bits(load(run + i * kRunWords + word) * scale + kRounder) & 255) << 8 * i;
      };
      const Bits four = byte(0) | byte(1) | byte(2) | byte(3);
      std::memcpy(words + word, &four, sizeof four);
    }
  }
  return step;
}

}  // namespace lit_bert::cpu::LIT_ISA
