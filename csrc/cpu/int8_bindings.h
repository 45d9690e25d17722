// The device that int8 models run on.
#pragma once

#include "cpu/bindings.h"

namespace lit_bert::cpu {

// The CPU, with fp32 forward passes whose bits do not depend on the instruction set.
class ExactCpu : public Cpu {
 public:
  void run(const Call& call) const override {
    lit_bert::Kernels table = kernels();
    table.attention_forward = [](const Attention& x) { for_type(x.q).attention_forward(x); };
    table.rotate = [](const Rotary& x) { for_type(x.qkv).rotate(x); };
    table.layer_norm_forward = [](const LayerNorm& x) { for_type(x.sum).layer_norm_forward(x); };
    table.activation_forward = [](const Activation& x) { for_type(x.out).activation_forward(x); };
    call(table);
  }

  void quantize_weights(py::handle weight, py::handle factors, py::handle words,
                        py::handle steps) const {
    const Tensor input = floats(weight, "weight", {kAny, kAny});
    const int64_t outputs = input.shape[0], runs = divide_up(input.cols(), kRun);
    const Int8Weights args{input, floats(factors, "factors", {runs * kRun}),
                           view(words, "words", DType::kInt32, {outputs, runs, kRunWords}),
                           floats(steps, "steps", {outputs})};
    const py::gil_scoped_release release;
    int8_kernels().quantize_weights(args);
  }

  // The fields of `Int8Weight` in lit_bert/ops/int8_reference.py.
  using Weight = std::tuple<py::handle, py::handle, py::handle, py::handle, int64_t, int64_t>;

  void linear(py::handle x, const Weight& weight, py::handle out) const {
    const Int8Layer layer = layer_of(weight);
    const Tensor input = floats(x, "x", {kAny, layer.inputs});
    const Int8Linear args{input, floats(out, "out", {input.shape[0], layer.outputs}), layer};
    const py::gil_scoped_release release;
    int8_kernels().linear(args);
  }

  using Norm = std::tuple<py::handle, py::handle, float>;  // Its gamma, beta and eps.

  void after_attention(py::handle mixed, py::handle residual, const Weight& attention_out,
                       const Norm& attention_norm, const Weight& ffn_in, ActivationKind activation,
                       const Weight& ffn_out, const Norm& ffn_norm, bool adds_to_normed,
                       py::handle normed, py::handle sum) const {
    Int8AfterAttention args{};
    args.attention_out = layer_of(attention_out);
    args.ffn_in = layer_of(ffn_in);
    args.ffn_out = layer_of(ffn_out);
    const int64_t width = args.ffn_in.inputs, inner = args.ffn_out.inputs;
    require(args.attention_out.inputs == width && args.attention_out.outputs == width &&
                (args.ffn_in.outputs == inner || args.ffn_in.outputs == 2 * inner) &&
                args.ffn_out.outputs == width,
            "the layers", "must fit each other");
    args.mixed = floats(mixed, "mixed", {kAny, width});
    LayerNorm shared{};
    shared.out = view_like(normed, "normed", args.mixed);
    shared.sum = view_like(sum, "sum", args.mixed);
    args.attention_norm =
        norm_of(attention_norm, shared, view_like(residual, "residual", args.mixed));
    args.ffn_norm = norm_of(ffn_norm, shared, adds_to_normed ? shared.out : shared.sum);
    args.activation = activation;
    const py::gil_scoped_release release;
    int8_kernels().after_attention(args);
  }

 private:
  static const lit_bert::Kernels& for_type(const Tensor& x) {
    if (x.dtype == DType::kFloat32) return int8_kernels().exact;
    return kernels();
  }

  Tensor floats(py::handle tensor, const char* name, const Shape& shape) const {
    return view(tensor, name, DType::kFloat32, shape);
  }

  Int8Layer layer_of(const Weight& weight) const {
    const auto& [packed, steps, bias, factors, inputs, outputs] = weight;
    require(inputs > 0 && outputs > 0, "a layer", "must have inputs and outputs");
    const int64_t runs = divide_up(inputs, kRun),
                  cols = divide_up(outputs, kPaddedCols) * kPaddedCols;
    const int64_t words = cols / kPanelCols * runs * kPackedRunWords;
    return {view(packed, "packed", DType::kInt32, {words}).at<uint32_t>(),
            floats(steps, "steps", {cols}).at<float>(),
            floats(bias, "bias", {cols}).at<float>(),
            floats(factors, "factors", {runs * kRun}).at<float>(),
            inputs,
            outputs,
            runs};
  }

  LayerNorm norm_of(const Norm& norm, LayerNorm args, const Tensor& residual) const {
    const auto& [gamma, beta, eps] = norm;
    args.residual = residual;
    args.gamma = floats(gamma, "gamma", {residual.cols()});
    args.beta = optional_view(beta, "beta", DType::kFloat32, {residual.cols()});
    args.eps = eps;
    return args;
  }
};

inline void bind_int8(py::module_& module) {
  py::enum_<ActivationKind>(module, "ActivationKind", py::module_local())
      .value("gelu", ActivationKind::kGelu)
      .value("gelu_tanh", ActivationKind::kGeluTanh)
      .value("relu", ActivationKind::kRelu)
      .value("silu", ActivationKind::kSilu);
  py::class_<ExactCpu, Cpu>(module, "ExactCpu", py::module_local())
      .def(py::init())
      .def("quantize_weights", &ExactCpu::quantize_weights)
      .def("int8_linear", &ExactCpu::linear)
      .def("int8_after_attention", &ExactCpu::after_attention);
}

}  // namespace lit_bert::cpu
