// Reads a torch tensor through DLPack's C exchange API, which needs no PyTorch header and calls no
// Python code. The structs have the layout of DLPack 1.x, which no minor version may change.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <stdexcept>

namespace lit_bert::dlpack {

constexpr int32_t kCpu = 1, kCuda = 2;
constexpr uint8_t kInt = 0, kFloat = 2, kBFloat = 4, kBool = 6;

struct Place {
  int32_t type, index;
};

struct Description {
  char* data;
  Place place;
  int32_t dims;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;  // These point into the tensor, so copy them at once.
  uint64_t byte_offset;
};

struct Exchange {
  uint32_t major, minor;
  const Exchange* older;
  void* unused[3];
  int (*describe)(PyObject*, Description*);
};

inline const Exchange* find_exchange() {
  const pybind11::object capsule =
      pybind11::module_::import("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
  auto* exchange =
      static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!exchange) throw pybind11::error_already_set();
  while (exchange && exchange->major != 1) exchange = exchange->older;
  if (!exchange) throw std::runtime_error("this version of torch has no DLPack 1");
  return exchange;
}

inline Description describe(pybind11::handle tensor) {
  static const Exchange* exchange = nullptr;  // The GIL guards it.
  if (!exchange) exchange = find_exchange();
  Description description;
  if (exchange->describe(tensor.ptr(), &description)) throw pybind11::error_already_set();
  return description;
}

}  // namespace lit_bert::dlpack
