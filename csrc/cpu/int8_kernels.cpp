// Like kernels.cpp, this file is compiled once for each instruction set, but without fused
// multiply-adds. A difference in the last bit of an activation can change how it is rounded to
// int8, so the ops between the products must give the same bits everywhere too.
#include "cpu/int8_kernels.h"

#include "cpu/attention_forward.h"
#include "cpu/int8_layers.h"
#include "cpu/rotary.h"

namespace lit_bert::cpu {
namespace LIT_ISA {

constexpr Int8Kernels table() {
  lit_bert::Kernels exact{};
  exact.attention_forward = attention_forward<float>;
  exact.rotate = rotate<float>;
  exact.layer_norm_forward = layer_norm_forward<float, FixedOrderSum>;
  exact.activation_forward = activation_forward<float>;
  return {quantize_weights, int8_linear, int8_after_attention, exact};
}

}  // namespace LIT_ISA

extern const Int8Kernels LIT_KERNELS = LIT_ISA::table();

}  // namespace lit_bert::cpu
