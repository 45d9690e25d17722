// Stands in for the toolkit's header of this name. Its types and 16-bit numbers are the real ones.
#pragma once

#include <driver_types.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "instructions.h"
#include "machine.h"

#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__

using std::max;
using std::min;

inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp() { emulator::sync_warp(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = emulator::kLanes) {
  uint32_t bits;
  static_assert(sizeof value == sizeof bits);
  std::memcpy(&bits, &value, sizeof bits);
  bits = emulator::shuffle(mask, bits, threadIdx.x / width * width + source % width);
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flips) {
  return __shfl_sync(mask, value, threadIdx.x ^ flips);
}

namespace emulator {

struct Launch {
  int device;
  uintptr_t stream;
  unsigned threads;
  size_t shared_bytes;
};

extern std::vector<Launch> launches;

cudaError_t allow_shared_bytes(const void* kernel, int bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& thread);

}  // namespace emulator

cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)());

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorInvalidValue;
  return emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), value);
}

template <class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args...),
                               const Args&... args) {
  static_assert((sizeof(Args) + ...) <= 4096, "too many bytes of parameters");
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel), [&] { kernel(args...); });
}
