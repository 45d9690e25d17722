// Stands in for csrc/cuda/ptx.cuh.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>

namespace lit_bert::cuda::ptx {

constexpr int kArchitecture = EMULATED_ARCHITECTURE;

inline void require_sm_80() {
  if (kArchitecture < 80) emulator::fault("an instruction that needs sm_80");
}

inline void* dynamic_shared_memory() { return emulator::shared_memory(); }

inline float exp2(float x) {
  const float power = std::exp2(x);
  return power < FLT_MIN ? 0 : power;
}

inline void cp_async(void* shared, const void* global, bool read) {
  require_sm_80();
  if (reinterpret_cast<uintptr_t>(global) % 16) emulator::fault("a misaligned cp.async");
  using Bytes = std::array<char, 16>;
  emulator::start_copy(shared, read ? *static_cast<const Bytes*>(global) : Bytes{});
}

inline void cp_async_wait_all() {
  require_sm_80();
  emulator::finish_copies();
}

inline void ldmatrix(uint32_t (&out)[4], const void* row) { emulator::ldmatrix(out, row, false); }

inline void ldmatrix_trans(uint32_t (&out)[4], const void* row) {
  emulator::ldmatrix(out, row, true);
}

inline void mma_m16n8k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  const uint32_t a[] = {a0, a1};
  emulator::mma(emulator::Format::kFloat16, 8, c, a, &b);
}

template <class T>
void mma_m16n8k16(T, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  using emulator::Format;
  require_sm_80();
  const uint32_t b[] = {b0, b1};
  emulator::mma(std::is_same_v<T, __half> ? Format::kFloat16 : Format::kBFloat16, 16, c, a, b);
}

}  // namespace lit_bert::cuda::ptx
