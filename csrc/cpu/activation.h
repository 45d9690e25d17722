// activation(x + bias), and its gated form.
#pragma once

#include "cpu/parallel.h"

namespace lit_bert::cpu::LIT_ISA {

// The compiler removes the slope from the forward pass.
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

// x times the logistic function, again in the form that cannot overflow.
struct Silu {
  LIT_INLINE Curve operator()(Vec x) const {
    const Vec small = exp(-abs(x));
    const Vec upper = 1.f / (1.f + small), lower = small * upper;
    const Vec gate = x < 0 ? lower : upper;
    return {x * gate, gate + x * lower * upper};
  }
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
    case ActivationKind::kSilu:
      return body(Silu{});
  }
}

template <class T>
struct BiasedRow {
  const T* x;
  const float* bias;

  BiasedRow(const Biased& sum, int64_t row) : x(sum.x.at<T>(row)), bias(sum.bias.at<float>()) {}

  template <class Count>
  LIT_INLINE Vec at(int64_t col, Count count) const {
    return bias ? load(x + col, count) + load(bias + col, count) : load(x + col, count);
  }
};

template <class T>
struct GradientRow {
  T* x;
  float* bias;

  GradientRow(const Biased& grad, int64_t row)
      : x(grad.x.at<T>(row)), bias(grad.bias.at<float>(row / kRowsPerPartial)) {
    if (bias && row % kRowsPerPartial == 0) std::memset(bias, 0, grad.x.cols() * sizeof(float));
  }

  template <class Count>
  LIT_INLINE void write(int64_t col, Vec grad, Count count) const {
    store(x + col, grad, count);
    if (bias) add_to(bias + col, grad, count);
  }
};

template <class T>
void activation_forward(const Activation& args) {
  with_activation(args.kind, [&](auto curve) {
    parallel_rows(args.out.shape[0], [&](int64_t row) {
      const BiasedRow<T> input(args.input, row), factor(args.factor, row);
      T* out = args.out.at<T>(row);
      for_each_vector(args.out.cols(), [=](int64_t col, auto count) {
        const Vec value = curve(input.at(col, count)).value;
        store(out + col, factor.x ? value * factor.at(col, count) : value, count);
      });
    });
  });
}

template <class T>
void activation_backward(const Activation& args, const Operands& grads) {
  with_activation(args.kind, [&](auto curve) {
    parallel_rows(args.out.shape[0], [&](int64_t row) {
      const BiasedRow<T> input(args.input, row), factor(args.factor, row);
      const GradientRow<T> grad_input(grads.input, row), grad_factor(grads.factor, row);
      const T* grad_out = args.out.at<T>(row);
      for_each_vector(args.out.cols(), [=](int64_t col, auto count) {
        const Curve point = curve(input.at(col, count));
        Vec grad = load(grad_out + col, count);
        if (factor.x) {
          grad_factor.write(col, grad * point.value, count);
          grad *= factor.at(col, count);
        }
        grad_input.write(col, grad * point.slope, count);
      });
    });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
