// Checked views of torch tensors. They read the tensors' Python attributes, so the extension needs
// no PyTorch header. A kernel cannot go out of bounds on a tensor that passes these checks.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/tensor.h"

namespace lit_bert {

namespace py = pybind11;

using Shape = std::vector<int64_t>;

constexpr int64_t kAny = -1;

inline void require(bool condition, const char* name, const char* complaint) {
  if (!condition) throw py::value_error(std::string(name) + " " + complaint);
}

// A name as Python stores it. Making one for each read would take longer than the read.
inline py::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

inline py::object call_method(py::handle object, py::handle name) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), name.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline DType dtype_of(py::handle tensor, const char* name) {
  // These follow the order of DType. torch keeps one object for each until the process ends.
  static py::handle known[6];
  if (!known[5]) {
    const py::module_ torch = py::module_::import("torch");
    int index = 0;
    for (const char* dtype : {"float32", "bfloat16", "float16", "int32", "int64", "bool"}) {
      known[index++] = torch.attr(dtype);
    }
  }
  static const py::handle kDtype = interned("dtype");
  const py::object dtype = tensor.attr(kDtype);
  const auto found =
      std::find_if(known, known + 6, [&](py::handle each) { return each.is(dtype); });
  require(found != known + 6, name, "has a dtype that no kernel takes");
  return static_cast<DType>(found - known);
}

inline Shape shape_of(const Tensor& tensor) { return {tensor.shape, tensor.shape + tensor.dims}; }

class Views {
 public:
  virtual ~Views() = default;
  virtual bool is_host() const = 0;  // If so, values can be read without synchronizing.
  virtual bool holds(py::handle tensor) const = 0;

  // The dtype of a kernel's main input, which its other inputs must share.
  DType input_dtype(py::handle tensor, const char* name) const {
    const DType dtype = dtype_of(tensor, name);
    require(dtype == DType::kFloat32 || dtype == DType::kBFloat16 ||
                (dtype == DType::kFloat16 && !is_host()),
            name, "has a dtype that this device's kernels do not take");
    return dtype;
  }

  // A view with any strides.
  Tensor strided_view(py::handle tensor, const char* name, DType dtype, const Shape& shape) const {
    static const py::handle kShape = interned("shape"), kStride = interned("stride"),
                            kDataPtr = interned("data_ptr");
    require(holds(tensor), name, "is on the wrong device");
    require(dtype_of(tensor, name) == dtype, name, "has the wrong dtype");
    const py::tuple sizes = tensor.attr(kShape), strides = call_method(tensor, kStride);
    require(sizes.size() == shape.size() && !shape.empty() && shape.size() <= Tensor::kMaxDims,
            name, "has the wrong number of dimensions");
    Tensor result{};
    result.data = reinterpret_cast<void*>(call_method(tensor, kDataPtr).cast<uintptr_t>());
    result.dtype = dtype;
    result.dims = static_cast<int>(shape.size());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      result.shape[dim] = sizes[dim].cast<int64_t>();
      result.strides[dim] = strides[dim].cast<int64_t>();
      require(shape[dim] == kAny || shape[dim] == result.shape[dim], name, "has the wrong shape");
    }
    require(result.data || result.rows() * result.cols() == 0, name, "has no storage");
    return result;
  }

  Tensor view(py::handle tensor, const char* name, DType dtype, const Shape& shape) const {
    const Tensor result = strided_view(tensor, name, dtype, shape);
    require(result.strides[result.dims - 1] == 1 || result.cols() <= 1 || result.rows() == 0, name,
            "must be dense in its last dimension");
    return result;
  }

  Tensor optional_view(py::handle tensor, const char* name, DType dtype, const Shape& shape) const {
    return tensor.is_none() ? Tensor{} : view(tensor, name, dtype, shape);
  }

  Tensor input_view(py::handle tensor, const char* name, size_t dims) const {
    return view(tensor, name, input_dtype(tensor, name), Shape(dims, kAny));
  }

  Tensor view_like(py::handle tensor, const char* name, const Tensor& model) const {
    return view(tensor, name, model.dtype, shape_of(model));
  }
};

}  // namespace lit_bert
