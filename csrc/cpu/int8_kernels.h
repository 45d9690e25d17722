// The kernels of int8 prediction, and their arguments. lit_bert/ops/int8_reference.py defines the
// numbers that they compute. Every instruction set gives the same bits.
#pragma once

#include "common/kernels.h"

namespace lit_bert::cpu {

// A row is quantized in runs of 64 values. Word j of a run holds its values j, j + 16, j + 32 and
// j + 48, so the low halves of the words hold one group of 32, and the high halves the other.
constexpr int kRun = 64, kRunWords = kRun / 4, kGroup = kRun / 2;
constexpr int kTokenOffset = 128;  // The instructions want one operand unsigned.

// Weights are packed in panels of 16 outputs. For each run, a panel has a line with the sums of the
// two groups as int16, which take the tokens' offset out again, and then a line for each word.
constexpr int kPanelCols = 16, kPackedRunWords = (1 + kRunWords) * kPanelCols;
constexpr int kPaddedCols = 64;  // The outputs are padded to whole tiles of any instruction set.

struct Int8Layer {
  const uint32_t* packed;     // [padded outputs / kPanelCols, runs, kPackedRunWords]
  const float *steps, *bias;  // [padded outputs]
  const float* factors;       // [runs * kRun]; they multiply the input before it is rotated
  int64_t inputs, outputs, runs;
};

struct Int8Weights {
  Tensor weight;   // [outputs, inputs] fp32
  Tensor factors;  // [runs * kRun] fp32
  Tensor words;    // [outputs, runs, kRunWords] int32: the result, before it is packed
  Tensor steps;    // [outputs] fp32
};

struct Int8Linear {
  Tensor x, out;  // [rows, inputs] and [rows, outputs] fp32
  Int8Layer layer;
};

// All of a block that follows its attention; see Block in lit_bert/model/transformer.py.
struct Int8AfterAttention {
  Tensor mixed;  // [rows, width] fp32: the attention's output
  Int8Layer attention_out, ffn_in, ffn_out;
  LayerNorm attention_norm, ffn_norm;  // They have no `x` and no `stats`, and share their outputs.
  ActivationKind activation;
};

struct Int8Kernels {
  void (*quantize_weights)(const Int8Weights&);
  void (*linear)(const Int8Linear&);
  void (*after_attention)(const Int8AfterAttention&);
  // The fp32 forward passes of the ops between the products. The others are null.
  lit_bert::Kernels exact;
};

}  // namespace lit_bert::cpu
