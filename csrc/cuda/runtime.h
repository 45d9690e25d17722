// What the bindings see of CUDA. It needs no CUDA header.
#pragma once

#include <cstdint>

#include "common/kernels.h"

namespace lit_bert::cuda {

// While it lives, this thread launches on the given device and stream.
class StreamGuard {
 public:
  StreamGuard(int device, uintptr_t stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  int device_, previous_;
};

// What the code that the current device runs was compiled for, such as 80, which may be older than
// the device. Throws if there is no such code, or no driver for it.
int architecture();

// The floats of Attention::scratch for each query and head.
int64_t attention_scratch(int64_t table_rows, bool backward);

extern const Kernels kernels;

}  // namespace lit_bert::cuda
