// Each wrapper of ptx.cuh, which the emulator never runs, beside CuTe's for the same instruction.
// Compiled to PTX with and without -DCUTE, the two must come out the same.
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "cuda/ptx.cuh"

namespace ptx = lit_bert::cuda::ptx;

#ifdef CUTE
#define EITHER(ours, theirs) theirs
#else
#define EITHER(ours, theirs) ours
#endif

#define C c[0], c[1], c[2], c[3]
#define A a[0], a[1], a[2], a[3]

extern "C" __global__ void wrappers(const cute::uint128_t* from, float* to, bool read) {
  auto* rows = static_cast<cute::uint128_t*>(ptx::dynamic_shared_memory());
  cute::uint128_t* row = rows + threadIdx.x;
  uint32_t a[4], b[4];
  float c[4] = {to[0], to[1], to[2], to[3]};
  EITHER(ptx::cp_async(row, from, read),
         cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<cute::uint128_t>::copy(*from, *row, read));
  EITHER(ptx::cp_async_wait_all(), cute::cp_async_wait<0>());
  EITHER(ptx::ldmatrix(a, row), cute::SM75_U32x4_LDSM_N::copy(*row, A));
  EITHER(ptx::ldmatrix_trans(b, row), cute::SM75_U16x8_LDSM_T::copy(*row, b[0], b[1], b[2], b[3]));
  EITHER(ptx::mma_m16n8k8(c, a[0], a[1], b[0]),
         cute::SM75_16x8x8_F32F16F16F32_TN::fma(C, a[0], a[1], b[0], C));
  EITHER(ptx::mma_m16n8k16(__half{}, c, a, b[0], b[1]),
         cute::SM80_16x8x16_F32F16F16F32_TN::fma(C, A, b[0], b[1], C));
  EITHER(ptx::mma_m16n8k16(__nv_bfloat16{}, c, a, b[2], b[3]),
         cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(C, A, b[2], b[3], C));
  for (int i = 0; i < 4; ++i) to[i] = c[i];
}
