// The kernels that every kind of device has.
#pragma once

#include "common/arguments.h"

namespace lit_bert {

struct Kernels {
  void (*attention_forward)(const Attention&);
  void (*attention_backward)(const Attention&, const AttentionGrads&);
  void (*rotate)(const Rotary&);
  void (*softmax_forward)(const Softmax&);
  void (*softmax_backward)(const SoftmaxGrads&);
  void (*cross_entropy)(const CrossEntropy&);
  void (*layer_norm_forward)(const LayerNorm&);
  void (*layer_norm_backward)(const LayerNormGrads&);
  void (*activation_forward)(const Activation&);
  void (*activation_backward)(const Activation&, const Operands&);
  void (*crf_loss)(const Crf&, const CrfLoss&);
  void (*crf_decode)(const Crf&, const CrfPaths&);
};

}  // namespace lit_bert
