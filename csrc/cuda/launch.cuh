// Launches kernels on the stream that a StreamGuard has set, and checks each launch.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "cuda/runtime.h"

namespace lit_bert::cuda {

void check(cudaError_t status, const char* what);
cudaStream_t current_stream();

struct Grid {
  int64_t x, y = 1;
};

template <class... Args>
void launch(const char* name, void (*kernel)(Args...), Grid grid, unsigned threads,
            size_t shared_bytes, const Args&... args) {
  if (grid.x == 0 || grid.y == 0) return;
  if (grid.x > INT32_MAX || grid.y > UINT16_MAX) check(cudaErrorInvalidConfiguration, name);
  if (shared_bytes > 48 * 1024) {
    const int bytes = static_cast<int>(shared_bytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), name);
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = current_stream();
  check(cudaLaunchKernelEx(&config, kernel, args...), name);
}

void attention_forward(const Attention&);
void attention_backward(const Attention&, const AttentionGrads&);
void rotate(const Rotary&);
void softmax_forward(const Softmax&);
void softmax_backward(const SoftmaxGrads&);
void cross_entropy(const CrossEntropy&);
void layer_norm_forward(const LayerNorm&);
void layer_norm_backward(const LayerNormGrads&);
void activation_forward(const Activation&);
void activation_backward(const Activation&, const Operands&);
void crf_loss(const Crf&, const CrfLoss&);
void crf_decode(const Crf&, const CrfPaths&);

}  // namespace lit_bert::cuda
