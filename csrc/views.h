// Checked views of torch tensors. A kernel cannot go out of bounds on a tensor that passes these
// checks.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/tensor.h"
#include "dlpack.h"

namespace lit_bert {

namespace py = pybind11;

using Shape = std::vector<int64_t>;

constexpr int64_t kAny = -1;

inline void require(bool condition, const char* name, const char* complaint) {
  if (!condition) throw py::value_error(std::string(name) + " " + complaint);
}

inline DType dtype_of(const dlpack::Description& tensor, const char* name) {
  const auto is = [&](uint8_t code, int bits) {
    return tensor.code == code && tensor.bits == bits;
  };
  if (is(dlpack::kFloat, 32)) return DType::kFloat32;
  if (is(dlpack::kBFloat, 16)) return DType::kBFloat16;
  if (is(dlpack::kFloat, 16)) return DType::kFloat16;
  if (is(dlpack::kInt, 32)) return DType::kInt32;
  if (is(dlpack::kInt, 64)) return DType::kInt64;
  require(is(dlpack::kBool, 8), name, "has a dtype that no kernel takes");
  return DType::kBool;
}

inline DType dtype_of(py::handle tensor, const char* name) {
  return dtype_of(dlpack::describe(tensor), name);
}

inline Shape shape_of(const Tensor& tensor) { return {tensor.shape, tensor.shape + tensor.dims}; }

class Views {
 public:
  virtual ~Views() = default;
  virtual bool is_host() const = 0;  // If so, values can be read without synchronizing.
  virtual bool holds(dlpack::Place place) const = 0;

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
    const dlpack::Description found = dlpack::describe(tensor);
    require(holds(found.place), name, "is on the wrong device");
    require(dtype_of(found, name) == dtype, name, "has the wrong dtype");
    const int dims = static_cast<int>(shape.size());
    require(found.dims == dims && dims > 0 && dims <= Tensor::kMaxDims, name,
            "has the wrong number of dimensions");
    Tensor result{found.data + found.byte_offset, dtype, dims, {}, {}};
    for (int dim = 0; dim < dims; ++dim) {
      result.shape[dim] = found.shape[dim];
      result.strides[dim] = found.strides[dim];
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

inline Tensor sequence_bounds(const Views& on, py::handle cu_seqlens, int64_t tokens) {
  const Tensor bounds = on.view(cu_seqlens, "cu_seqlens", DType::kInt32, {kAny});
  require(bounds.shape[0] > 0, "cu_seqlens", "must hold at least its leading 0");
  if (!on.is_host()) return bounds;
  const int64_t rows = bounds.shape[0] - 1;
  const int32_t* starts = bounds.at<int32_t>();
  require(starts[0] == 0 && starts[rows] == tokens, "cu_seqlens",
          "must run from 0 to the number of tokens");
  require(std::is_sorted(starts, starts + rows + 1), "cu_seqlens", "must not decrease");
  return bounds;
}

}  // namespace lit_bert
