// Converts calls from Python into the arguments of GlobalPointer's kernels, which only the CPU has.
#pragma once

#include <tuple>

#include "cpu/dispatch.h"
#include "device.h"

namespace lit_bert::cpu {

// qk, bias, cu_seqlens, and the lowest and the highest `end - start`.
using PointerInputs = std::tuple<py::handle, py::handle, py::handle, int32_t, int32_t>;

inline Pointer pointer_args(const Device& on, const PointerInputs& inputs) {
  const auto& [qk, bias, cu_seqlens, low, high] = inputs;
  const Tensor input = on.view(qk, "qk", on.input_dtype(qk, "qk"), {kAny, kAny, 2, kAny});
  const int64_t tokens = input.shape[0], heads = input.shape[1];
  require(heads > 0 && input.cols() > 0, "qk", "must have a head and a column");
  require(tokens <= 1 << 30, "qk", "has too many tokens");
  require(low <= high && low >= -tokens && high <= tokens, "low and high", "are out of range");
  return {input, on.view(bias, "bias", DType::kFloat32, {heads == 1 ? kAny : heads, 2, tokens}),
          sequence_bounds(on, cu_seqlens, tokens), low, high};
}

inline PointerLoss pointer_loss_args(const Device& on, const Pointer& args, py::handle gold,
                                     py::handle terms) {
  const Shape shape{args.cu_seqlens.cols() - 1, args.bias.shape[0], 2};
  return {on.view(gold, "gold", DType::kInt64, {kAny}),
          on.view(terms, "terms", DType::kFloat32, shape)};
}

inline void pointer_loss(const Device& on, const PointerInputs& inputs, py::handle gold,
                         py::handle terms) {
  const Pointer args = pointer_args(on, inputs);
  const PointerLoss loss = pointer_loss_args(on, args, gold, terms);
  const py::gil_scoped_release release;
  kernels().pointer_loss(args, loss);
}

inline void pointer_backward(const Device& on, const PointerInputs& inputs, py::handle gold,
                             py::handle terms, float grad_total, py::handle grad_qk,
                             py::handle grad_bias) {
  const Pointer args = pointer_args(on, inputs);
  const PointerLoss loss = pointer_loss_args(on, args, gold, terms);
  const PointerGrads grads{grad_total, on.view_like(grad_qk, "grad_qk", args.qk),
                           on.view_like(grad_bias, "grad_bias", args.bias)};
  const py::gil_scoped_release release;
  kernels().pointer_backward(args, loss, grads);
}

inline void pointer_decode(const Device& on, const PointerInputs& inputs, float threshold,
                           int32_t max_len, py::handle scores, py::handle cells) {
  const Pointer args = pointer_args(on, inputs);
  const Tensor found =
      on.view(scores, "scores", DType::kFloat32, {args.cu_seqlens.cols() - 1, kAny});
  require(found.cols() > 0, "scores", "must have a column");
  const PointerBest best{threshold, max_len, found,
                         on.view(cells, "cells", DType::kInt64, shape_of(found))};
  const py::gil_scoped_release release;
  kernels().pointer_decode(args, best);
}

}  // namespace lit_bert::cpu
