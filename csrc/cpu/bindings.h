// The CPU device that Python calls.
#pragma once

#include <pybind11/stl.h>

#include "cpu/dispatch.h"
#include "cpu/pointer_bindings.h"
#include "device.h"

namespace lit_bert::cpu {

class Cpu : public Device {
 public:
  bool is_host() const override { return true; }
  bool holds(dlpack::Place place) const override { return place.type == dlpack::kCpu; }
  void run(const Call& call) const override { call(kernels()); }
  int64_t attention_scratch(int64_t, bool) const override { return 0; }
};

inline void matmul(const Cpu& on, py::handle a, py::handle b, py::handle bias, py::handle out,
                   bool accumulate) {
  Matmul args{};
  args.a = on.strided_view(a, "a", on.input_dtype(a, "a"), {kAny, kAny});
  const auto same_or_fp32 = [&](py::handle tensor, const char* name) {
    return dtype_of(tensor, name) == DType::kFloat32 ? DType::kFloat32 : args.a.dtype;
  };
  args.b = on.strided_view(b, "b", same_or_fp32(b, "b"), {args.a.cols(), kAny});
  args.bias = on.optional_view(bias, "bias", DType::kFloat32, {args.b.cols()});
  args.out = on.view(out, "out", same_or_fp32(out, "out"), {args.a.shape[0], args.b.cols()});
  args.accumulate = accumulate;
  require(!accumulate || (args.out.dtype == DType::kFloat32 && bias.is_none()), "accumulate",
          "needs an fp32 out, and no bias");
  require(args.a.cols() > 0, "a", "must have a column");
  for (const Tensor* operand : {&args.a, &args.b}) {
    require(operand->strides[0] == 1 || operand->strides[1] == 1, "a and b",
            "must each be dense in one dimension");
  }
  const py::gil_scoped_release release;
  kernels().matmul(args);
}

inline void bind(py::module_& module) {
  py::class_<Cpu, Device>(module, "Cpu", py::module_local())
      .def(py::init())
      .def("matmul", matmul)
      .def("pointer_loss", pointer_loss)
      .def("pointer_backward", pointer_backward)
      .def("pointer_decode", pointer_decode);
  module.def("built_instruction_sets", built_instruction_sets);
  module.def("instruction_sets", instruction_sets);
  module.def("instruction_set", instruction_set);
  module.def("use_instruction_set", use_instruction_set);
  module.def("is_amd", is_amd);
}

}  // namespace lit_bert::cpu
