// lit_bert._C. It has the class Gpu only if it was built with nvcc.
#include "cpu/bindings.h"
#include "cpu/int8_bindings.h"
#include "cuda/bindings.h"

PYBIND11_MODULE(_C, module) {
  module.attr("ROWS_PER_PARTIAL") = lit_bert::kRowsPerPartial;
  lit_bert::bind_kernels(module);
  lit_bert::cpu::bind(module);
  lit_bert::cpu::bind_int8(module);
#ifdef LIT_CUDA
  lit_bert::cuda::bind(module);
#endif
}
