// The CPU kernels of one instruction set, and the choice between sets.
#pragma once

#include "common/arguments.h"

namespace lit_bert::cpu {

struct Kernels {
  void (*attention_forward)(const Attention&);
  void (*attention_backward)(const Attention&, const AttentionGrads&);
  void (*softmax_forward)(const Softmax&);
  void (*softmax_backward)(const SoftmaxGrads&);
  void (*cross_entropy)(const CrossEntropy&);
  void (*layer_norm_forward)(const LayerNorm&);
  void (*layer_norm_backward)(const LayerNormGrads&);
  void (*activation_forward)(const Activation&);
  void (*activation_backward)(const Activation&, const ActivationGrads&);
  void (*matmul)(const Matmul&);
};

// At least `floats` of memory aligned to a cache line. It belongs to the calling thread and is
// kept between calls, because fresh pages cost more than the work that is done in them.
float* workspace(int64_t floats);

}  // namespace lit_bert::cpu
