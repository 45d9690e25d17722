// activation(x + bias).
#pragma once

#include "cpu/parallel.h"

namespace lit_bert::cpu::LIT_ISA {

// Each pass needs only one of the two values, and the compiler removes the other.
struct Curve {
  Vec value, slope;
};

// x times the normal distribution function. The tail uses Abramowitz and Stegun's formula 7.1.26.
struct Gelu {
  LIT_INLINE Curve operator()(Vec x) const {
    const Vec bell = exp(x * x * -0.5f);
    const Vec t = 1.f / (abs(x) * (0.3275911f * 0.70710678f) + 1.f);
    Vec series = t * 1.061405429f - 1.453152027f;
    series = series * t + 1.421413741f;
    series = series * t - 0.284496736f;
    series = series * t + 0.254829592f;
    const Vec tail = series * t * bell * 0.5f;
    const Vec gate = x < 0 ? tail : 1.f - tail;
    return {x * gate, gate + x * bell * 0.39894228f};
  }
};

// (1 + tanh u) / 2 is the logistic function of 2u. It is computed in the form that cannot overflow.
struct GeluTanh {
  LIT_INLINE Curve operator()(Vec x) const {
    constexpr float kLinear = 2 * 0.79788456f, kCubic = kLinear * 0.044715f;
    const Vec small = exp(-abs(x * (x * x * kCubic + kLinear)));
    const Vec upper = 1.f / (1.f + small), lower = small * upper;
    const Vec gate = x < 0 ? lower : upper;
    return {x * gate, gate + x * lower * upper * (x * x * (3 * kCubic) + kLinear)};
  }
};

struct Relu {
  LIT_INLINE Curve operator()(Vec x) const { return {x < 0 ? Vec{} : x, x > 0 ? splat(1) : Vec{}}; }
};

template <class Body>
void with_activation(ActivationKind kind, Body body) {
  switch (kind) {
    case ActivationKind::kGelu:
      return body(Gelu{});
    case ActivationKind::kGeluTanh:
      return body(GeluTanh{});
    case ActivationKind::kRelu:
      return body(Relu{});
  }
}

template <class T>
void activation_forward(const Activation& args) {
  const float* bias = args.bias.at<float>();
  with_activation(args.kind, [&](auto curve) {
    parallel_rows(args.x.shape[0], [&](int64_t row) {
      const T* x = args.x.at<T>(row);
      T* out = args.out.at<T>(row);
      for_each_vector(args.x.cols(), [=](int64_t col, auto count) {
        store(out + col, curve(load(x + col, count) + load(bias + col, count)).value, count);
      });
    });
  });
}

template <class T>
void activation_backward(const Activation& args, const ActivationGrads& grads) {
  const float* bias = args.bias.at<float>();
  with_activation(args.kind, [&](auto curve) {
    parallel_rows(args.x.shape[0], [&](int64_t row) {
      const T *x = args.x.at<T>(row), *grad_out = grads.grad_out.at<T>(row);
      T* grad_x = args.out.at<T>(row);
      float* grad_bias = grads.partials.at<float>(row / kRowsPerPartial);
      if (row % kRowsPerPartial == 0) std::memset(grad_bias, 0, args.x.cols() * sizeof(float));
      for_each_vector(args.x.cols(), [=](int64_t col, auto count) {
        const Vec slope = curve(load(x + col, count) + load(bias + col, count)).slope;
        const Vec grad = load(grad_out + col, count) * slope;
        store(grad_x + col, grad, count);
        add_to(grad_bias + col, grad, count);
      });
    });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
