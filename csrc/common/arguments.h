// The arguments of each kernel. The bindings have checked them, and every last dimension is
// contiguous unless a comment says otherwise. The main input tensors share one dtype: fp32, bf16
// or, on a GPU, fp16. On a GPU the values of lengths, indices and labels are not checked.
#pragma once

#include "common/dropout.h"
#include "common/tensor.h"

namespace lit_bert {

// Each table is optional.
struct DistanceTables {
  Tensor bias;                    // [buckets, heads] fp32
  Tensor key_table, query_table;  // [buckets, heads, dim]
};

// Learnt terms of the attention scores, as lit_bert/ops/distance.py defines them.
struct DistanceScores {
  Tensor buckets;  // [2 reach + 1] int32; optional, and without it there are no terms
  DistanceTables tables;
  // The backward pass adds each table's gradient to fp32 partial sums of shape [groups, ...].
  // Sequence s belongs to group s % groups, so the result does not depend on the number of threads.
  DistanceTables partials;
  int64_t groups;
};

struct Attention {
  Tensor q;           // [queries, heads, dim]
  Tensor k, v;        // [tokens, heads, dim]
  Tensor cu_seqlens;  // [sequences + 1] int32
  Tensor prefix;      // [sequences] int32; optional, by default each sequence's length
  Tensor queries;     // [queries] int64, increasing token indices; optional, by default all
  Tensor relative;    // [2 reach + 1, dim], optional: added to keys and values by distance
  Tensor out;         // [queries, heads, dim]
  Tensor stats;       // [queries, heads, 2] fp32: the largest score, 1 / the softmax denominator
  Tensor scratch;     // [queries, heads, Device::attention_scratch] fp32
  float scale;        // Multiplies the scores.
  int32_t window;     // How far a query sees on each side; see Mask.
  Dropout dropout;
  const DistanceScores* by_distance;  // Only the CPU's kernels read it.
};

struct AttentionGrads {
  Tensor out, q, k, v;
};

struct Rotary {
  Tensor qkv, out;   // [tokens, 3, heads, dim]
  Tensor table;      // [tokens, 2, dim / 2] fp32: the cosine and the sine of each pair's angle
  bool adjacent;     // A pair is the columns 2k and 2k + 1, instead of k and k + dim / 2.
  int turned_parts;  // 2 for the queries and keys, or 3 for the values too. The rest is copied.
  float direction;   // 1, or -1 to turn back.
};

struct Softmax {
  Tensor scores, mask, probs;  // All [..., cols]; the mask is bool and may be broadcast.
  float scale;
};

struct SoftmaxGrads {
  Tensor probs, grad_probs, grad_scores;
  float scale;
};

// A row with this label has no loss and no gradient. Only the GPU kernel receives such rows.
constexpr int64_t kIgnoredLabel = -100;

struct CrossEntropy {
  Tensor logits;       // [rows, vocabulary], overwritten by its gradient if `differentiate`
  Tensor labels;       // [rows] int64
  Tensor losses;       // [rows] fp32
  Tensor predictions;  // [rows] int64
  float smoothing;
  float gain;  // Multiplies the gradient.
  bool differentiate;
};

// A kernel writes parameter gradients as one partial sum for each block of this many rows, so the
// result does not depend on the number of threads. CPU kernels add to the sums, and GPU kernels
// overwrite them.
constexpr int64_t kRowsPerPartial = 32;

struct LayerNorm {
  Tensor x, residual;        // [rows, cols]; the residual is optional
  Tensor bias, gamma, beta;  // [cols] fp32; the bias and beta are optional
  Tensor out, sum;           // [rows, cols]; `sum` is the value before normalization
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

enum class ActivationKind { kGelu, kGeluTanh, kRelu, kSilu };

// The sum x + bias. As a gradient, its bias is partial sums of shape [blocks, cols].
struct Biased {
  Tensor x;     // [rows, cols]
  Tensor bias;  // [cols] fp32, optional
};

// The operands of activation(input) * factor, or their gradients.
struct Operands {
  Biased input;
  Biased factor;  // Only a gated activation has it.
};

struct Activation : Operands {
  Tensor out;  // [rows, cols]: the result, or in the backward pass its gradient
  ActivationKind kind;
};

// A linear-chain CRF over unpadded sequences. Its scores are all fp32, and may be -inf.
struct Crf {
  Tensor emissions;    // [tokens, tags]
  Tensor cu_seqlens;   // [sequences + 1] int32
  Tensor start, end;   // [tags]
  Tensor transitions;  // [from, to]
};

// The gradients are those of the summed loss. The last two must start as zeros.
struct CrfLoss {
  Tensor tags;            // [tokens] int64
  Tensor incoming;        // [to, from]: the transpose of the transitions
  Tensor scratch;         // [tokens, 3, tags]
  Tensor losses;          // [sequences]
  Tensor grad_emissions;  // [tokens, tags]
  Tensor grad_edges;      // [sequences, 2, tags]: each sequence's part for `start` and for `end`
  Tensor grad_incoming;   // [to, from]
  bool differentiate;     // If not, the gradients are left out.
};

struct CrfPaths {
  Tensor scratch;  // [tokens, tags]
  Tensor path;     // [tokens] int64
};

struct Matmul {
  Tensor a;         // [m, k], contiguous along either dimension; sets the compute dtype
  Tensor b;         // [k, n], contiguous along either dimension; the dtype of `a`, or fp32
  Tensor bias;      // [n] fp32, optional
  Tensor out;       // [m, n]; the dtype of `a`, or fp32
  bool accumulate;  // Add to `out`, which is then fp32 and gets no bias.
};

}  // namespace lit_bert
