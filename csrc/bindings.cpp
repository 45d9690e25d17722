// lit_bert._C. Python allocates every tensor and words the errors that users see; the checks here
// keep a wrong call from touching memory that is not its own.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/dispatch.h"
#include "views.h"

namespace lit_bert {
namespace {

using Arg = py::handle;
constexpr DType kFloat = DType::kFloat32;

template <class... Args>
void run(void (*cpu::Kernels::*kernel)(const Args&...), const Args&... args) {
  const py::gil_scoped_release release;
  (cpu::kernels().*kernel)(args...);
}

Dropout make_dropout(double rate, uint64_t seed) {
  require(rate >= 0 && rate < 1, "dropout", "must be in [0, 1)");
  return {seed, static_cast<uint32_t>(rate * 4294967296.0), static_cast<float>(1 / (1 - rate))};
}

int64_t partial_count(const Tensor& x) {
  return (x.shape[0] + kRowsPerPartial - 1) / kRowsPerPartial;
}

void check_rows(const Attention& args) {
  const int64_t rows = args.cu_seqlens.shape[0] - 1, tokens = args.k.shape[0];
  const int32_t* starts = args.cu_seqlens.at<int32_t>();
  require(rows >= 0 && starts[0] == 0 && starts[rows] == tokens, "cu_seqlens",
          "must run from 0 to the number of tokens");
  for (int64_t row = 0; row < rows; ++row) {
    require(starts[row] <= starts[row + 1], "cu_seqlens", "must not decrease");
    const int32_t prefix = args.prefix.data ? *args.prefix.at<int32_t>(row) : 0;
    require(prefix >= 0 && prefix <= starts[row + 1] - starts[row], "prefix", "must fit its row");
  }
  int64_t previous = -1;
  for (int64_t query = 0; query < args.queries.shape[0]; ++query) {
    const int64_t token = *args.queries.at<int64_t>(query);
    require(token > previous && token < tokens, "queries", "must be rising token indices");
    previous = token;
  }
}

Attention attention_args(Arg q, Arg k, Arg v, Arg cu_seqlens, Arg prefix, Arg queries, Arg relative,
                         Arg out, Arg stats, double dropout, uint64_t seed) {
  Attention args{};
  args.q = input_view(q, "q", 3);
  const int64_t count = args.q.shape[0], heads = args.q.shape[1];
  args.k = view(k, "k", args.q.dtype, {queries.is_none() ? count : kAny, heads, args.q.cols()});
  args.v = view_like(v, "v", args.k);
  args.cu_seqlens = view(cu_seqlens, "cu_seqlens", DType::kInt32, {kAny});
  args.prefix = optional_view(prefix, "prefix", DType::kInt32, {args.cu_seqlens.shape[0] - 1});
  args.queries = optional_view(queries, "queries", DType::kInt64, {count});
  // An empty tensor has no address, which would read as "every token".
  if (!queries.is_none() && count == 0) args.queries.data = args.cu_seqlens.data;
  args.relative = optional_view(relative, "relative", args.q.dtype, {kAny, args.q.cols()});
  require(relative.is_none() || (args.relative.shape[0] > 1 && args.relative.shape[0] % 2),
          "relative", "must have an odd number of rows, from 3 up");
  args.out = view_like(out, "out", args.q);
  args.stats = view(stats, "stats", kFloat, {count, heads, 2});
  args.dropout = make_dropout(dropout, seed);
  check_rows(args);
  return args;
}

void attention_backward(const Attention& args, Arg grad_out, Arg grad_q, Arg grad_k, Arg grad_v) {
  const AttentionGrads grads{
      view_like(grad_out, "grad_out", args.q), view_like(grad_q, "grad_q", args.q),
      view_like(grad_k, "grad_k", args.k), view_like(grad_v, "grad_v", args.k)};
  run(&cpu::Kernels::attention_backward, args, grads);
}

void softmax_forward(Arg scores, Arg mask, Arg probs, float scale) {
  const Tensor input = input_view(scores, "scores", py::len(scores.attr("shape")));
  const Softmax args{input, view(mask, "mask", DType::kBool, shape_of(input)),
                     view_like(probs, "probs", input), scale};
  run(&cpu::Kernels::softmax_forward, args);
}

void softmax_backward(Arg probs, Arg grad_probs, Arg grad_scores, float scale) {
  const Tensor input = input_view(probs, "probs", py::len(probs.attr("shape")));
  const SoftmaxGrads args{input, view_like(grad_probs, "grad_probs", input),
                          view_like(grad_scores, "grad_scores", input), scale};
  run(&cpu::Kernels::softmax_backward, args);
}

void cross_entropy(Arg logits, Arg labels, Arg losses, Arg predictions, float smoothing,
                   bool differentiate) {
  const Tensor input = input_view(logits, "logits", 2);
  const Shape rows{input.shape[0]};
  const CrossEntropy args{input,
                          view(labels, "labels", DType::kInt64, rows),
                          view(losses, "losses", kFloat, rows),
                          view(predictions, "predictions", DType::kInt64, rows),
                          smoothing,
                          differentiate};
  for (int64_t row = 0; row < rows[0]; ++row) {
    const int64_t label = *args.labels.at<int64_t>(row);
    require(label >= 0 && label < input.cols(), "labels", "must be within the vocabulary");
  }
  run(&cpu::Kernels::cross_entropy, args);
}

void layer_norm_forward(Arg x, Arg bias, Arg residual, Arg gamma, Arg beta, Arg out, Arg sum,
                        Arg stats, float eps, double dropout, uint64_t seed) {
  const Tensor input = input_view(x, "x", 2);
  const Shape cols{input.cols()};
  const LayerNorm args{input,
                       optional_view(residual, "residual", input.dtype, shape_of(input)),
                       optional_view(bias, "bias", kFloat, cols),
                       view(gamma, "gamma", kFloat, cols),
                       view(beta, "beta", kFloat, cols),
                       view_like(out, "out", input),
                       view_like(sum, "sum", input),
                       view(stats, "stats", kFloat, {input.shape[0], 2}),
                       eps,
                       make_dropout(dropout, seed)};
  run(&cpu::Kernels::layer_norm_forward, args);
}

void layer_norm_backward(Arg grad_out, Arg grad_sum, Arg sum, Arg stats, Arg gamma, Arg grad_x,
                         Arg grad_residual, Arg partials, double dropout, uint64_t seed) {
  const Tensor input = input_view(sum, "sum", 2);
  const LayerNormGrads args{
      view_like(grad_out, "grad_out", input),
      optional_view(grad_sum, "grad_sum", input.dtype, shape_of(input)),
      input,
      view(stats, "stats", kFloat, {input.shape[0], 2}),
      view(gamma, "gamma", kFloat, {input.cols()}),
      view_like(grad_x, "grad_x", input),
      view_like(grad_residual, "grad_residual", input),
      view(partials, "partials", kFloat, {partial_count(input), 3, input.cols()}),
      make_dropout(dropout, seed)};
  run(&cpu::Kernels::layer_norm_backward, args);
}

ActivationKind activation_kind(const std::string& name) {
  if (name == "gelu") return ActivationKind::kGelu;
  if (name == "gelu_tanh") return ActivationKind::kGeluTanh;
  require(name == "relu", "activation", "must be gelu, gelu_tanh or relu");
  return ActivationKind::kRelu;
}

Activation activation_args(Arg x, Arg bias, Arg out, const std::string& kind) {
  const Tensor input = input_view(x, "x", 2);
  return {input, view(bias, "bias", kFloat, {input.cols()}), view_like(out, "out", input),
          activation_kind(kind)};
}

void activation_forward(Arg x, Arg bias, Arg out, const std::string& kind) {
  run(&cpu::Kernels::activation_forward, activation_args(x, bias, out, kind));
}

void activation_backward(Arg x, Arg bias, Arg grad_out, Arg grad_x, Arg partials,
                         const std::string& kind) {
  const Activation args = activation_args(x, bias, grad_x, kind);
  const ActivationGrads grads{
      view_like(grad_out, "grad_out", args.x),
      view(partials, "partials", kFloat, {partial_count(args.x), args.x.cols()})};
  run(&cpu::Kernels::activation_backward, args, grads);
}

void matmul(Arg a, Arg b, Arg bias, Arg out, bool accumulate) {
  Matmul args{};
  args.a = strided_view(a, "a", input_dtype(a, "a"), {kAny, kAny});
  args.b = strided_view(b, "b", args.a.dtype, {args.a.cols(), kAny});
  args.bias = optional_view(bias, "bias", kFloat, {args.b.cols()});
  args.out = view(out, "out", kFloat, {args.a.shape[0], args.b.cols()});
  args.accumulate = accumulate;
  require(args.a.cols() > 0, "a", "must have a column");
  for (const Tensor* operand : {&args.a, &args.b}) {
    require(operand->strides[0] == 1 || operand->strides[1] == 1, "a and b",
            "must each be dense in one dimension");
  }
  run(&cpu::Kernels::matmul, args);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.attr("ROWS_PER_PARTIAL") = kRowsPerPartial;
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("instruction_set", cpu::instruction_set);
  module.def("use_instruction_set", cpu::use_instruction_set);
  module.def("is_amd", cpu::is_amd);

  module.def("attention_forward", [](Arg q, Arg k, Arg v, Arg cu_seqlens, Arg prefix, Arg queries,
                                     Arg relative, Arg out, Arg stats, double dropout,
                                     uint64_t seed) {
    run(&cpu::Kernels::attention_forward,
        attention_args(q, k, v, cu_seqlens, prefix, queries, relative, out, stats, dropout, seed));
  });
  module.def("attention_backward", [](Arg q, Arg k, Arg v, Arg cu_seqlens, Arg prefix, Arg queries,
                                      Arg relative, Arg out, Arg stats, double dropout,
                                      uint64_t seed, Arg grad_out, Arg grad_q, Arg grad_k,
                                      Arg grad_v) {
    attention_backward(
        attention_args(q, k, v, cu_seqlens, prefix, queries, relative, out, stats, dropout, seed),
        grad_out, grad_q, grad_k, grad_v);
  });
  module.def("softmax_forward", softmax_forward);
  module.def("softmax_backward", softmax_backward);
  module.def("cross_entropy", cross_entropy);
  module.def("layer_norm_forward", layer_norm_forward);
  module.def("layer_norm_backward", layer_norm_backward);
  module.def("activation_forward", activation_forward);
  module.def("activation_backward", activation_backward);
  module.def("matmul", matmul);
}

}  // namespace lit_bert
