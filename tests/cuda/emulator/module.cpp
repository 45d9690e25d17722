// The extension's own bindings, for a GPU whose memory is the host's.
#include <pybind11/stl.h>

#include "cuda/bindings.h"
#include "cuda_runtime.h"

namespace py = pybind11;

struct EmulatedGpu : lit_bert::cuda::Gpu {
  using Gpu::Gpu;
  bool holds(lit_bert::dlpack::Place place) const override {
    return place.type == lit_bert::dlpack::kCpu;
  }
};

PYBIND11_MODULE(emulator, module) {
  using emulator::Launch, emulator::Order;
  lit_bert::bind_kernels(module);
  lit_bert::cuda::bind<EmulatedGpu>(module);

  py::enum_<Order>(module, "Order", py::module_local())
      .value("rising", Order::kRising)
      .value("falling", Order::kFalling)
      .value("shuffled", Order::kShuffled);
  module.def("use_order", [](Order order) { emulator::order = order; });

  py::class_<Launch>(module, "Launch", py::module_local())
      .def_readonly("device", &Launch::device)
      .def_readonly("stream", &Launch::stream)
      .def_readonly("threads", &Launch::threads)
      .def_readonly("shared_bytes", &Launch::shared_bytes);
  module.def("take_launches", [] { return std::exchange(emulator::launches, {}); });
  module.def("current_device", [] {
    int device;
    cudaGetDevice(&device);
    return device;
  });
}
