#include "instructions.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <vector>

#include "layouts.h"
#include "machine.h"

namespace emulator {
namespace {

template <class T>
T& of(const Operands& operands, int lane) {
  return *static_cast<T*>(operands[lane]);
}

struct Shuffle {
  uint32_t value, result;
  int source;
};

void run_shuffle(const Operands& lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    Shuffle& own = of<Shuffle>(lanes, lane);
    own.result = of<Shuffle>(lanes, own.source).value;
  }
}

struct Ldmatrix {
  const uint16_t* row;
  uint16_t values[8];
};

template <bool kTransposed>
void run_ldmatrix(const Operands& lanes) {
  // A matrix is read in one cycle only if its eight rows are on eight different runs of banks.
  unsigned banks[4] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint16_t* row = of<Ldmatrix>(lanes, lane).row;
    check_shared_chunk(row);
    banks[lane / 8] |= 1u << (reinterpret_cast<uintptr_t>(row) / 16 % 8);
  }
  if ((banks[0] & banks[1] & banks[2] & banks[3]) != 0xFF) fault("a bank conflict in ldmatrix");
  for (int lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const Place from = place_in_rows(lane, i, kTransposed);
      of<Ldmatrix>(lanes, lane).values[i] = of<Ldmatrix>(lanes, from.row).row[from.col];
    }
  }
}

struct Mma {
  float* c;
  uint16_t a[8], b[4];
};

std::vector<float> decode_all(Format format) {
  std::vector<float> values;
  for (unsigned number = 0; number <= UINT16_MAX; ++number) {
    const auto bits = static_cast<uint16_t>(number);
    values.push_back(format == Format::kFloat16 ? __half2float(__half_raw{bits})
                                                : __bfloat162float(__nv_bfloat16_raw{bits}));
  }
  return values;
}

template <Format kFormat, int kDepth>
void run_mma(const Operands& lanes) {
  static const std::vector<float> value_of = decode_all(kFormat);
  float a[16][kDepth], b[kDepth][8], c[16][8];
  const auto at = [](auto& matrix, Place place) -> float& { return matrix[place.row][place.col]; };
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mma& own = of<Mma>(lanes, lane);
    for (int i = 0; i < kDepth / 2; ++i) at(a, place_in_a(lane, i)) = value_of[own.a[i]];
    for (int i = 0; i < kDepth / 4; ++i) at(b, place_in_b(lane, i)) = value_of[own.b[i]];
    for (int i = 0; i < 4; ++i) at(c, place_in_c(lane, i)) = own.c[i];
  }
  for (int k = 0; k < kDepth; ++k) {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) c[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) of<Mma>(lanes, lane).c[i] = at(c, place_in_c(lane, i));
  }
}

}  // namespace

void sync_warp() {
  converge([](const Operands&) {}, nullptr);
}

uint32_t shuffle(unsigned mask, uint32_t value, int source_lane) {
  if (mask != UINT32_MAX) fault("only whole warps can shuffle here");
  Shuffle operands{value, 0, source_lane % kLanes};
  converge(run_shuffle, &operands);
  return operands.result;
}

void ldmatrix(uint32_t (&out)[4], const void* row, bool transposed) {
  Ldmatrix operands{static_cast<const uint16_t*>(row), {}};
  converge(transposed ? run_ldmatrix<true> : run_ldmatrix<false>, &operands);
  std::memcpy(out, operands.values, sizeof out);
}

void mma(Format format, int depth, float (&c)[4], const uint32_t* a, const uint32_t* b) {
  Mma operands{c, {}, {}};
  std::memcpy(operands.a, a, depth);  // depth / 2 values of 2 bytes.
  std::memcpy(operands.b, b, depth / 2);
  if (format == Format::kBFloat16) return converge(run_mma<Format::kBFloat16, 16>, &operands);
  converge(depth == 16 ? run_mma<Format::kFloat16, 16> : run_mma<Format::kFloat16, 8>, &operands);
}

}  // namespace emulator
