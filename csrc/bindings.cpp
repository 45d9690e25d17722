// Converts each call from Python into a kernel's arguments. Python allocates every tensor and
// raises the errors that users see. The checks here only stop a wrong call from accessing memory
// out of bounds.
#include <pybind11/stl.h>

#include "common/mask.h"
#include "device.h"

namespace lit_bert {
namespace {

using Arg = py::handle;
using Window = std::optional<int32_t>;
constexpr DType kFloat = DType::kFloat32;
constexpr int64_t kMostTokens = 1 << 30;  // A position plus a tile must still fit in an int32.

template <class... Args>
void run(const Device& on, void (*Kernels::*kernel)(const Args&...), const Args&... args) {
  const py::gil_scoped_release release;
  on.run([&](const Kernels& kernels) { (kernels.*kernel)(args...); });
}

Dropout make_dropout(double rate, uint64_t seed) {
  require(rate >= 0 && rate < 1, "dropout", "must be in [0, 1)");
  return {seed, static_cast<uint32_t>(rate * 4294967296.0), static_cast<float>(1 / (1 - rate))};
}

int64_t partial_count(const Tensor& x) { return divide_up(x.shape[0], kRowsPerPartial); }

void check_rows(const Attention& args) {
  const int64_t rows = args.cu_seqlens.shape[0] - 1, tokens = args.k.shape[0];
  const int32_t* starts = args.cu_seqlens.at<int32_t>();
  for (int64_t row = 0; row < rows; ++row) {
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

// Returns the address that lies `offset` elements into a floating-point tensor, if it was given.
void* address_in(const Tensor& x, int64_t offset) {
  return x.data ? static_cast<char*>(x.data) + offset * (x.dtype == kFloat ? 4 : 2) : nullptr;
}

// Returns `qkv[:, index]`. In Python, making the three views would take as long as a launch.
Tensor part_of(const Tensor& qkv, int index) {
  return {address_in(qkv, index * qkv.strides[1]),
          qkv.dtype,
          3,
          {qkv.shape[0], qkv.shape[2], qkv.shape[3]},
          {qkv.strides[0], qkv.strides[2], qkv.strides[3]}};
}

// The arguments that the forward and backward passes share arrive as one tuple. `q` and `grad_q`
// hold the rows that `queries` picks, and are None without it.
using AttentionTensors = std::tuple<Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg, Arg>;

Attention attention_args(const Device& on, const AttentionTensors& tensors, float scale,
                         Window window, double dropout, uint64_t seed, bool backward) {
  const auto& [qkv, q, cu_seqlens, prefix, queries, relative, out, stats, scratch] = tensors;
  Attention args{};
  const Tensor input = on.view(qkv, "qkv", on.input_dtype(qkv, "qkv"), {kAny, 3, kAny, kAny});
  const int64_t heads = input.shape[2];
  args.q = queries.is_none() ? part_of(input, 0)
                             : on.view(q, "q", input.dtype, {kAny, heads, input.cols()});
  args.k = part_of(input, 1);
  args.v = part_of(input, 2);
  const int64_t count = args.q.shape[0];
  args.cu_seqlens = sequence_bounds(on, cu_seqlens, args.k.shape[0]);
  require(args.k.shape[0] <= kMostTokens && count <= kMostTokens, "qkv", "has too many tokens");
  args.prefix = on.optional_view(prefix, "prefix", DType::kInt32, {args.cu_seqlens.shape[0] - 1});
  args.queries = on.optional_view(queries, "queries", DType::kInt64, {count});
  // An empty tensor has a null address, which the kernels would take to mean "every token".
  if (!queries.is_none() && count == 0) args.queries.data = args.cu_seqlens.data;
  args.relative = on.optional_view(relative, "relative", args.q.dtype, {kAny, args.q.cols()});
  require(relative.is_none() || (args.relative.shape[0] > 1 && args.relative.shape[0] % 2),
          "relative", "must have an odd number of rows, from 3 up");
  args.out = on.view_like(out, "out", args.q);
  args.stats = on.view(stats, "stats", kFloat, {count, heads, 2});
  const int64_t floats = on.attention_scratch(args.relative.shape[0], backward);
  if (floats) args.scratch = on.view(scratch, "scratch", kFloat, {count, heads, floats});
  args.scale = scale;
  args.window = window.value_or(kNoWindow);
  require(args.window >= 0 && args.window <= kNoWindow, "window", "must be in [0, 2^30)");
  args.dropout = make_dropout(dropout, seed);
  if (on.is_host()) check_rows(args);
  return args;
}

// The bias, the key table and the query table, or the partial sums of their gradients.
using Tables = std::tuple<Arg, Arg, Arg>;

DistanceScores distance_scores(const Device& on, const Attention& args, Arg buckets,
                               const Tables& tables) {
  if (buckets.is_none()) return {};
  require(on.is_host(), "buckets", "have no kernel on this device");
  const auto& [bias, key_table, query_table] = tables;
  const Shape shape{kAny, args.q.shape[1], args.q.cols()};
  DistanceScores scores{};
  scores.buckets = on.view(buckets, "buckets", DType::kInt32, {kAny});
  scores.tables = {on.optional_view(bias, "bias", kFloat, {kAny, shape[1]}),
                   on.optional_view(key_table, "key_table", args.q.dtype, shape),
                   on.optional_view(query_table, "query_table", args.q.dtype, shape)};
  require(scores.buckets.shape[0] % 2, "buckets", "must have an odd length");
  const int32_t* numbers = scores.buckets.at<int32_t>();
  const auto [lowest, highest] = std::minmax_element(numbers, numbers + scores.buckets.shape[0]);
  bool has_table = false;
  for (const Tensor& table :
       {scores.tables.bias, scores.tables.key_table, scores.tables.query_table}) {
    require(!table.dims || (*lowest >= 0 && *highest < table.shape[0]), "buckets",
            "must be rows of each table");
    has_table |= table.dims > 0;
  }
  require(has_table, "buckets", "need a table");
  return scores;
}

void add_partials(const Device& on, DistanceScores& scores, const Tables& partials,
                  int64_t groups) {
  require(groups > 0, "groups", "must be positive");
  const auto view = [&](Arg sums, const Tensor& table) {
    Shape shape = shape_of(table);
    shape.insert(shape.begin(), groups);
    return table.dims ? on.view(sums, "partials", kFloat, shape) : Tensor{};
  };
  const auto& [bias, key_table, query_table] = partials;
  scores.partials = {view(bias, scores.tables.bias), view(key_table, scores.tables.key_table),
                     view(query_table, scores.tables.query_table)};
  scores.groups = groups;
}

void attention_forward(const Device& on, const AttentionTensors& tensors, Arg buckets,
                       const Tables& tables, float scale, Window window, double dropout,
                       uint64_t seed) {
  Attention args = attention_args(on, tensors, scale, window, dropout, seed, false);
  const DistanceScores by_distance = distance_scores(on, args, buckets, tables);
  args.by_distance = &by_distance;
  run(on, &Kernels::attention_forward, args);
}

void attention_backward(const Device& on, const AttentionTensors& tensors, Arg buckets,
                        const Tables& tables, float scale, Window window, double dropout,
                        uint64_t seed, const Tables& partials, int64_t groups, Arg grad_out,
                        Arg grad_q, Arg grad_qkv) {
  Attention args = attention_args(on, tensors, scale, window, dropout, seed, true);
  DistanceScores by_distance = distance_scores(on, args, buckets, tables);
  if (!buckets.is_none()) add_partials(on, by_distance, partials, groups);
  args.by_distance = &by_distance;
  const Tensor whole = on.view(grad_qkv, "grad_qkv", args.k.dtype,
                               {args.k.shape[0], 3, args.k.shape[1], args.k.cols()});
  const AttentionGrads grads{
      on.view_like(grad_out, "grad_out", args.q),
      args.queries.data ? on.view_like(grad_q, "grad_q", args.q) : part_of(whole, 0),
      part_of(whole, 1), part_of(whole, 2)};
  run(on, &Kernels::attention_backward, args, grads);
}

void rotate(const Device& on, Arg qkv, Arg table, Arg out, bool adjacent, bool values, bool back) {
  const Tensor input = on.view(qkv, "qkv", on.input_dtype(qkv, "qkv"), {kAny, 3, kAny, kAny});
  require(input.cols() % 2 == 0, "qkv", "must have an even head size");
  const Rotary args{input,
                    on.view_like(out, "out", input),
                    on.view(table, "table", kFloat, {input.shape[0], 2, input.cols() / 2}),
                    adjacent,
                    values ? 3 : 2,
                    back ? -1.f : 1.f};
  run(on, &Kernels::rotate, args);
}

void softmax_forward(const Device& on, Arg scores, Arg mask, Arg probs, float scale) {
  const Tensor input = on.input_view(scores, "scores", py::len(scores.attr("shape")));
  const Softmax args{input, on.view(mask, "mask", DType::kBool, shape_of(input)),
                     on.view_like(probs, "probs", input), scale};
  run(on, &Kernels::softmax_forward, args);
}

void softmax_backward(const Device& on, Arg probs, Arg grad_probs, Arg grad_scores, float scale) {
  const Tensor input = on.input_view(probs, "probs", py::len(probs.attr("shape")));
  const SoftmaxGrads args{input, on.view_like(grad_probs, "grad_probs", input),
                          on.view_like(grad_scores, "grad_scores", input), scale};
  run(on, &Kernels::softmax_backward, args);
}

void cross_entropy(const Device& on, Arg logits, Arg labels, Arg losses, Arg predictions,
                   float smoothing, float gain, bool differentiate) {
  const Tensor input = on.input_view(logits, "logits", 2);
  const Shape rows{input.shape[0]};
  const CrossEntropy args{input,
                          on.view(labels, "labels", DType::kInt64, rows),
                          on.view(losses, "losses", kFloat, rows),
                          on.view(predictions, "predictions", DType::kInt64, rows),
                          smoothing,
                          gain,
                          differentiate};
  for (int64_t row = 0; on.is_host() && row < rows[0]; ++row) {
    const int64_t label = *args.labels.at<int64_t>(row);
    require(label >= 0 && label < input.cols(), "labels", "must be within the vocabulary");
  }
  run(on, &Kernels::cross_entropy, args);
}

void layer_norm_forward(const Device& on, Arg x, Arg bias, Arg residual, Arg gamma, Arg beta,
                        Arg out, Arg sum, Arg stats, float eps, double dropout, uint64_t seed) {
  const Tensor input = on.input_view(x, "x", 2);
  const Shape cols{input.cols()};
  const LayerNorm args{input,
                       on.optional_view(residual, "residual", input.dtype, shape_of(input)),
                       on.optional_view(bias, "bias", kFloat, cols),
                       on.view(gamma, "gamma", kFloat, cols),
                       on.optional_view(beta, "beta", kFloat, cols),
                       on.view_like(out, "out", input),
                       on.view_like(sum, "sum", input),
                       on.view(stats, "stats", kFloat, {input.shape[0], 2}),
                       eps,
                       make_dropout(dropout, seed)};
  run(on, &Kernels::layer_norm_forward, args);
}

void layer_norm_backward(const Device& on, Arg grad_out, Arg grad_sum, Arg sum, Arg stats,
                         Arg gamma, Arg grad_x, Arg grad_residual, Arg partials, double dropout,
                         uint64_t seed) {
  const Tensor input = on.input_view(sum, "sum", 2);
  const LayerNormGrads args{
      on.view_like(grad_out, "grad_out", input),
      on.optional_view(grad_sum, "grad_sum", input.dtype, shape_of(input)),
      input,
      on.view(stats, "stats", kFloat, {input.shape[0], 2}),
      on.view(gamma, "gamma", kFloat, {input.cols()}),
      on.view_like(grad_x, "grad_x", input),
      on.view_like(grad_residual, "grad_residual", input),
      on.view(partials, "partials", kFloat, {partial_count(input), 3, input.cols()}),
      make_dropout(dropout, seed)};
  run(on, &Kernels::layer_norm_backward, args);
}

ActivationKind activation_kind(const std::string& name) {
  if (name == "gelu") return ActivationKind::kGelu;
  if (name == "gelu_tanh") return ActivationKind::kGeluTanh;
  if (name == "relu") return ActivationKind::kRelu;
  require(name == "silu", "activation", "must be gelu, gelu_tanh, relu or silu");
  return ActivationKind::kSilu;
}

Tensor half_of(Tensor x, int index) {
  if (x.dims) x.data = address_in(x, index * (x.shape[x.dims - 1] /= 2));
  return x;
}

// A gated activation reads its input from the first half of the columns, and its factor from the
// second.
Operands split(const Tensor& x, const Tensor& bias, bool gated) {
  if (!gated) return {{x, bias}, {}};
  require(x.cols() % 2 == 0, "x", "must have an even number of columns");
  return {{half_of(x, 0), half_of(bias, 0)}, {half_of(x, 1), half_of(bias, 1)}};
}

Activation activation_args(const Device& on, const Tensor& x, Arg bias, Arg out,
                           const std::string& kind, bool gated) {
  const Operands operands = split(x, on.optional_view(bias, "bias", kFloat, {x.cols()}), gated);
  return {operands, on.view_like(out, "out", operands.input.x), activation_kind(kind)};
}

void activation_forward(const Device& on, Arg x, Arg bias, Arg out, const std::string& kind,
                        bool gated) {
  const Tensor whole = on.input_view(x, "x", 2);
  run(on, &Kernels::activation_forward, activation_args(on, whole, bias, out, kind, gated));
}

void activation_backward(const Device& on, Arg x, Arg bias, Arg grad_out, Arg grad_x, Arg partials,
                         const std::string& kind, bool gated) {
  const Tensor whole = on.input_view(x, "x", 2);
  const Operands grads = split(
      on.view_like(grad_x, "grad_x", whole),
      on.optional_view(partials, "partials", kFloat, {partial_count(whole), whole.cols()}), gated);
  run(on, &Kernels::activation_backward, activation_args(on, whole, bias, grad_out, kind, gated),
      grads);
}

using CrfTensors = std::tuple<Arg, Arg, Arg, Arg, Arg>;

Crf crf_args(const Device& on, const CrfTensors& tensors) {
  const auto& [emissions, cu_seqlens, start, transitions, end] = tensors;
  const Tensor input = on.view(emissions, "emissions", kFloat, {kAny, kAny});
  const int64_t tags = input.cols();
  require(tags > 0, "emissions", "must have a column");
  return {input, sequence_bounds(on, cu_seqlens, input.shape[0]),
          on.view(start, "start", kFloat, {tags}), on.view(end, "end", kFloat, {tags}),
          on.view(transitions, "transitions", kFloat, {tags, tags})};
}

void crf_loss(const Device& on, const CrfTensors& tensors, Arg tags, Arg incoming, Arg scratch,
              Arg losses, Arg grad_emissions, Arg grad_edges, Arg grad_incoming,
              bool differentiate) {
  const Crf crf = crf_args(on, tensors);
  const int64_t tokens = crf.emissions.shape[0], count = crf.emissions.cols();
  const int64_t rows = crf.cu_seqlens.shape[0] - 1;
  CrfLoss args{};
  args.tags = on.view(tags, "tags", DType::kInt64, {tokens});
  args.incoming = on.view_like(incoming, "incoming", crf.transitions);
  args.scratch = on.view(scratch, "scratch", kFloat, {tokens, 3, count});
  args.losses = on.view(losses, "losses", kFloat, {rows});
  args.differentiate = differentiate;
  if (differentiate) {
    args.grad_emissions = on.view_like(grad_emissions, "grad_emissions", crf.emissions);
    args.grad_edges = on.view(grad_edges, "grad_edges", kFloat, {rows, 2, count});
    args.grad_incoming = on.view_like(grad_incoming, "grad_incoming", crf.transitions);
  }
  for (int64_t token = 0; on.is_host() && token < tokens; ++token) {
    const int64_t tag = *args.tags.at<int64_t>(token);
    require(tag >= 0 && tag < count, "tags", "must be columns of the emissions");
  }
  run(on, &Kernels::crf_loss, crf, args);
}

void crf_decode(const Device& on, const CrfTensors& tensors, Arg scratch, Arg path) {
  const Crf crf = crf_args(on, tensors);
  const CrfPaths args{on.view_like(scratch, "scratch", crf.emissions),
                      on.view(path, "path", DType::kInt64, {crf.emissions.shape[0]})};
  run(on, &Kernels::crf_decode, crf, args);
}

}  // namespace

void bind_kernels(py::module_& module) {
  py::class_<Device>(module, "Device", py::module_local())
      .def("attention_scratch", &Device::attention_scratch)
      .def("attention_forward", attention_forward)
      .def("attention_backward", attention_backward)
      .def("rotate", rotate)
      .def("softmax_forward", softmax_forward)
      .def("softmax_backward", softmax_backward)
      .def("cross_entropy", cross_entropy)
      .def("layer_norm_forward", layer_norm_forward)
      .def("layer_norm_backward", layer_norm_backward)
      .def("activation_forward", activation_forward)
      .def("activation_backward", activation_backward)
      .def("crf_loss", crf_loss)
      .def("crf_decode", crf_decode);
}

}  // namespace lit_bert
