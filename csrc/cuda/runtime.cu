#include <string>

#include "cuda/launch.cuh"

namespace lit_bert::cuda {
namespace {

thread_local cudaStream_t guarded_stream = nullptr;

__global__ void probe_kernel() {}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(what) + ": " + cudaGetErrorString(status));
}

cudaStream_t current_stream() { return guarded_stream; }

StreamGuard::StreamGuard(int device, uintptr_t stream) : device_(device) {
  check(cudaGetDevice(&previous_), "CUDA");
  if (previous_ != device_) check(cudaSetDevice(device_), "CUDA");
  guarded_stream = reinterpret_cast<cudaStream_t>(stream);
}

StreamGuard::~StreamGuard() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

int architecture() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe_kernel), "CUDA");
  return attributes.ptxVersion;
}

const Kernels kernels{attention_forward,
                      attention_backward,
                      rotate,
                      softmax_forward,
                      softmax_backward,
                      cross_entropy,
                      layer_norm_forward,
                      layer_norm_backward,
                      activation_forward,
                      activation_backward,
                      crf_loss,
                      crf_decode};

}  // namespace lit_bert::cuda
