// This file is compiled once for each instruction set. LIT_ISA names its namespace, and LIT_KERNELS
// names its kernel table. It must not instantiate any standard template; see LIT_INLINE.
#include "cpu/kernels.h"

#include "cpu/activation.h"
#include "cpu/attention_backward.h"
#include "cpu/attention_forward.h"
#include "cpu/crf_decode.h"
#include "cpu/crf_loss.h"
#include "cpu/cross_entropy.h"
#include "cpu/layer_norm.h"
#include "cpu/matmul.h"
#include "cpu/pointer_decode.h"
#include "cpu/pointer_loss.h"
#include "cpu/rotary.h"
#include "cpu/softmax.h"

namespace lit_bert::cpu {

#define LIT_BY_DTYPE(kernel, input)                                        \
  [](const auto& args, const auto&... more) {                              \
    args.input.dtype == DType::kFloat32 ? kernel<float>(args, more...)     \
                                        : kernel<BFloat16>(args, more...); \
  }

namespace LIT_ISA {

constexpr Kernels table() {
  return {
      {LIT_BY_DTYPE(attention_forward, q), LIT_BY_DTYPE(attention_backward, q),
       LIT_BY_DTYPE(rotate, qkv), LIT_BY_DTYPE(softmax_forward, probs),
       LIT_BY_DTYPE(softmax_backward, probs), LIT_BY_DTYPE(cross_entropy, logits),
       LIT_BY_DTYPE(layer_norm_forward, sum), LIT_BY_DTYPE(layer_norm_backward, sum),
       LIT_BY_DTYPE(activation_forward, out), LIT_BY_DTYPE(activation_backward, out), crf_loss,
       crf_decode},
      matmul,
      LIT_BY_DTYPE(pointer_loss, qk),
      LIT_BY_DTYPE(pointer_backward, qk),
      LIT_BY_DTYPE(pointer_decode, qk),
  };
}

}  // namespace LIT_ISA

extern const Kernels LIT_KERNELS = LIT_ISA::table();

}  // namespace lit_bert::cpu
