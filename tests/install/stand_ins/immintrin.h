// Plain C++ for the instructions that the int8 kernels use with VNNI, from their definitions.
#pragma once

#include <cstdint>
#include <cstring>

using __m128i = uint16_t __attribute__((vector_size(16)));
using __m256i = uint16_t __attribute__((vector_size(32)));
using __mmask16 = uint16_t;
using Words8 = int32_t __attribute__((vector_size(32)));
using Words16 = int32_t __attribute__((vector_size(64)));
using Floats16 = float __attribute__((vector_size(64)));

// vpdpbusd
template <class V>
static void dot_bytes(V& sums, V unsigned_bytes, V signed_bytes) {
  for (unsigned lane = 0; lane < sizeof(V) / 4; ++lane) {
    for (int bit = 0; bit < 32; bit += 8) {
      sums[lane] += uint8_t(unsigned_bytes[lane] >> bit) * int8_t(signed_bytes[lane] >> bit);
    }
  }
}
#define LIT_DOT_BYTES dot_bytes

static inline Words8 _mm256_madd_epi16(__m256i a, __m256i b) {
  Words8 sums{};
  for (int i = 0; i < 16; ++i) sums[i / 2] += int16_t(a[i]) * int16_t(b[i]);
  return sums;
}

#define _mm256_set1_epi16(x) (__m256i{} + x)
#define _mm256_cvtepu16_epi32(x) __builtin_convertvector(x, Words8)
#define _mm512_cvtepu16_epi32(x) __builtin_convertvector(x, Words16)

template <class V>
static V load_lanes(__mmask16 mask, const void* source) {
  V x{};
  std::memcpy(&x, source, __builtin_popcount(mask) * sizeof x[0]);  // Masks are the first lanes.
  return x;
}

template <class V>
static void store_lanes(void* target, __mmask16 mask, V x) {
  std::memcpy(target, &x, __builtin_popcount(mask) * sizeof x[0]);
}

#define _mm512_maskz_loadu_ps load_lanes<Floats16>
#define _mm256_maskz_loadu_epi16 load_lanes<__m256i>
#define _mm512_mask_storeu_ps store_lanes
#define _mm256_mask_storeu_epi16 store_lanes
