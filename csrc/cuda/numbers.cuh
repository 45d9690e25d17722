// The three storage types. Values are loaded and stored a few at a time, and computed in fp32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/tensor.h"

#define LIT_DEVICE __device__ __forceinline__

namespace lit_bert::cuda {

constexpr float kInfinity = INFINITY;

// Calls `body` with a value of the type that `dtype` names.
template <class Body>
void with_type(DType dtype, Body body) {
  if (dtype == DType::kFloat16) return body(__half{});
  if (dtype == DType::kBFloat16) return body(__nv_bfloat16{});
  body(float{});
}

LIT_DEVICE float widen(float x) { return x; }
LIT_DEVICE float widen(__half x) { return __half2float(x); }
LIT_DEVICE float widen(__nv_bfloat16 x) { return __bfloat162float(x); }

template <class T>
LIT_DEVICE T narrow(float x) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(x);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(x);
  } else {
    return x;
  }
}

// Two 16-bit numbers in a register, as the tensor cores take them.
template <class T>
LIT_DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  }
  return bits;
}

// Adjacent values that one instruction loads or stores.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T values[kWidth];

  LIT_DEVICE T& operator[](int i) { return values[i]; }
  LIT_DEVICE const T& operator[](int i) const { return values[i]; }
};

template <int kWidth>
using Floats = Pack<float, kWidth>;

template <int kWidth, class T>
LIT_DEVICE Floats<kWidth> load(const T* from) {
  const Pack<T, kWidth> pack = *reinterpret_cast<const Pack<T, kWidth>*>(from);
  Floats<kWidth> floats;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) floats[i] = widen(pack[i]);
  return floats;
}

// Gives zeros if the optional tensor is absent.
template <int kWidth, class T>
LIT_DEVICE Floats<kWidth> load_optional(const Tensor& x, int64_t row, int col) {
  return x.data ? load<kWidth>(x.at<T>(row) + col) : Floats<kWidth>{};
}

template <int kWidth, class T>
LIT_DEVICE void store(T* to, const Floats<kWidth>& floats) {
  Pack<T, kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack[i] = narrow<T>(floats[i]);
  *reinterpret_cast<Pack<T, kWidth>*>(to) = pack;
}

// Whether every row of `x`, if it was given, starts at a multiple of `width` elements.
inline bool rows_are_aligned(const Tensor& x, int width) {
  if (!x.data) return true;
  const int bytes = x.dtype == DType::kFloat32 ? 4 : 2;
  bool aligned = reinterpret_cast<uintptr_t>(x.data) % (width * bytes) == 0;
  for (int dim = 0; dim < x.dims - 1; ++dim) {
    aligned = aligned && (x.shape[dim] <= 1 || x.strides[dim] % width == 0);
  }
  return aligned;
}

}  // namespace lit_bert::cuda
