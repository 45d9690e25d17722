// What each kernel is given. The bindings have checked all of it, and every last dimension is
// dense unless a comment says otherwise. "Input" tensors share one dtype: fp32, bf16 or, on a GPU,
// fp16. On a GPU the values of lengths, indices and labels are unchecked.
#pragma once

#include "common/dropout.h"
#include "common/tensor.h"

namespace lit_bert {

struct Attention {
  Tensor q;           // [queries, heads, dim]
  Tensor k, v;        // [tokens, heads, dim]
  Tensor cu_seqlens;  // [rows + 1] int32
  Tensor prefix;      // [rows] int32, optional: the whole row
  Tensor queries;     // [queries] int64, the rising token index of each, optional: every token
  Tensor relative;    // [2 reach + 1, dim], optional: added to keys and values by distance
  Tensor out;         // [queries, heads, dim]
  Tensor stats;       // [queries, heads, 2] fp32: the largest score, 1 / the softmax denominator
  Tensor scratch;     // [queries, heads, Device::attention_scratch] fp32
  float scale;        // Of the scores.
  Dropout dropout;
};

struct AttentionGrads {
  Tensor out, q, k, v;
};

struct Softmax {
  Tensor scores, mask, probs;  // All [..., cols]; the mask is bool and may be broadcast.
  float scale;
};

struct SoftmaxGrads {
  Tensor probs, grad_probs, grad_scores;
  float scale;
};

// A row with this label has no loss and no gradient. Only a GPU is given such rows.
constexpr int64_t kIgnoredLabel = -100;

struct CrossEntropy {
  Tensor logits;       // [rows, vocabulary], overwritten by its gradient if `differentiate`
  Tensor labels;       // [rows] int64
  Tensor losses;       // [rows] fp32
  Tensor predictions;  // [rows] int64
  float smoothing;
  float gain;  // Of the gradient.
  bool differentiate;
};

// Parameter gradients leave a kernel as one partial sum for each block of this many rows, so that
// they do not depend on the number of threads. A CPU adds to them, and a GPU overwrites them.
constexpr int64_t kRowsPerPartial = 32;

struct LayerNorm {
  Tensor x, residual;        // [rows, cols]; the residual is optional
  Tensor bias, gamma, beta;  // [cols] fp32; the bias is optional
  Tensor out, sum;           // [rows, cols]; `sum` is what gets normalised
  Tensor stats;              // [rows, 2] fp32: the mean, 1 / the standard deviation
  float eps;
  Dropout dropout;
};

struct LayerNormGrads {
  Tensor grad_out, grad_sum;  // The second is optional.
  Tensor sum, stats, gamma;
  Tensor grad_x, grad_residual;
  Tensor partials;  // [blocks, 3, cols] fp32: bias, gamma, beta
  Dropout dropout;
};

enum class ActivationKind { kGelu, kGeluTanh, kRelu };

struct Activation {
  Tensor x;     // [rows, cols]
  Tensor bias;  // [cols] fp32
  Tensor out;   // The result, or in the backward pass the gradient of x.
  ActivationKind kind;
};

struct ActivationGrads {
  Tensor grad_out;
  Tensor partials;  // [blocks, cols] fp32
};

struct Matmul {
  Tensor a;         // [m, k], dense along either dimension; its dtype is that of the product
  Tensor b;         // [k, n], the same; of that dtype or fp32
  Tensor bias;      // [n] fp32, optional
  Tensor out;       // [m, n], of that dtype or fp32
  bool accumulate;  // Add to `out`, which is then fp32 and gets no bias.
};

}  // namespace lit_bert
