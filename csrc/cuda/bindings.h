// The GPU device that Python calls. Each instance uses one CUDA stream.
#pragma once

#include "cuda/runtime.h"
#include "device.h"

namespace lit_bert::cuda {

class Gpu : public Device {
 public:
  Gpu(int index, uintptr_t stream) : index_(index), stream_(stream) {}

  bool is_host() const override { return false; }

  bool holds(dlpack::Place place) const override {
    return place.type == dlpack::kCuda && place.index == index_;
  }

  void run(const Call& call) const override {
    const StreamGuard guard(index_, stream_);
    call(kernels);
  }

  int64_t attention_scratch(int64_t table_rows, bool backward) const override {
    return cuda::attention_scratch(table_rows, backward);
  }

  int architecture() const {
    const StreamGuard guard(index_, stream_);
    return cuda::architecture();
  }

 private:
  int index_;
  uintptr_t stream_;
};

template <class Kind = Gpu>
void bind(py::module_& module) {
  py::class_<Kind, Device>(module, "Gpu", py::module_local())
      .def(py::init<int, uintptr_t>())
      .def("architecture", &Kind::architecture);
}

}  // namespace lit_bert::cuda
