// Int8 layers, computed for a band of rows at a time.
//
// Every step between two attentions works on each row alone. So a thread takes a band through all
// of them, and what lies between the steps stays in its cache. If there are too few rows for that,
// all the threads share each step of one band, and each reads only its own part of the weights.
#pragma once

#include "cpu/activation.h"
#include "cpu/int8_product.h"
#include "cpu/int8_quantize.h"
#include "cpu/layer_norm.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kMostBandRows = 96;
constexpr int64_t kSharedRowsPerThread = 24;  // Fewer would wait for the weights.
constexpr int64_t kLeastSharedWeights = 1 << 16;

struct BandSizes {
  int64_t rows, threads;
  int64_t runs, outputs;  // The most of any layer. The last layer's outputs may go elsewhere.
};

struct BandBuffers {
  Buffer words, steps, rooms, outputs;

  BandBuffers(Arena& arena, BandSizes most)
      : words(arena.take(most.runs, most.rows * kRunWords)),
        steps(arena.take(1, most.rows)),
        rooms(arena.take(most.threads, most.runs * kRun)),
        outputs(arena.take(most.rows, most.outputs)) {}
};

struct Band {
  int64_t first, rows, threads;
  BandBuffers buffers;

  QuantizedRows tokens() const {
    return {reinterpret_cast<uint32_t*>(buffers.words.data), buffers.steps.data,
            buffers.words.stride};
  }

  // Gives each of the band's threads an equal share of `count`, as `body(thread, first, end)`.
  template <class Body>
  void share(int64_t count, Body body) const {
    const int64_t parts = smaller(threads, count);
    if (parts == 1) return body(0, 0, count);
    parallel_for(parts, [&](int64_t i) { body(i, count * i / parts, count * (i + 1) / parts); });
  }

  template <class Body>
  void for_each_row(Body body) const {
    share(rows, [&](int64_t, int64_t row, int64_t end) {
      for (; row < end; ++row) body(row);
    });
  }

  // Quantizes each row that `input_of(row)` computes, at once, and multiplies them by the layer.
  template <class Input>
  void multiply(const Int8Layer& layer, Floats out, Input input_of) const {
    const QuantizedRows x = tokens();
    share(rows, [&](int64_t thread, int64_t row, int64_t end) {
      float* room = buffers.rooms.data + thread * buffers.rooms.stride;
      for (; row < end; ++row) {
        x.steps[row] = quantize_row<false>(input_of(row), layer.inputs, layer.factors, room,
                                           x.words + row * kRunWords, x.run_stride);
      }
    });
    share(divide_up(layer.outputs, kInt8Cols), [&](int64_t, int64_t tile, int64_t end) {
      int8_columns(x, layer, tile * kInt8Cols, end * kInt8Cols, out);
    });
  }

  // The result lies in the band's own buffer, until the next layer has quantized its input.
  template <class Input>
  Floats apply(const Int8Layer& layer, Input input_of) const {
    const Floats out = buffers.outputs.shaped(rows, layer.outputs);
    multiply(layer, out, input_of);
    return out;
  }
};

template <class Body>
void for_each_band(int64_t rows, int64_t weights, int64_t runs, int64_t outputs, Body body) {
  if (rows == 0) return;
  const int64_t threads = thread_count();
  if (rows < kSharedRowsPerThread * threads) {
    const BandSizes most{rows, weights < kLeastSharedWeights ? 1 : threads, runs, outputs};
    Arena arena{workspace(floats_for<BandBuffers>(most))};
    return body(Band{0, rows, most.threads, {arena, most}});
  }
  const int64_t bands = round_up(divide_up(rows, kMostBandRows), threads);
  const BandSizes most{divide_up(rows, bands), 1, runs, outputs};
  parallel_for(divide_up(rows, most.rows), floats_for<BandBuffers>(most),
               [&](int64_t band, float* memory) {
                 Arena arena{memory};
                 const int64_t first = band * most.rows;
                 body(Band{first, smaller(most.rows, rows - first), 1, {arena, most}});
               });
}

inline void quantize_weights(const Int8Weights& args) {
  parallel_for(args.weight.shape[0], args.factors.cols(), [&](int64_t row, float* room) {
    *args.steps.at<float>(row) =
        quantize_row<true>(args.weight.at<float>(row), args.weight.cols(), args.factors.at<float>(),
                           room, args.words.at<uint32_t>(row), args.words.strides[1]);
  });
}

inline void int8_linear(const Int8Linear& args) {
  const Int8Layer& layer = args.layer;
  for_each_band(args.x.shape[0], layer.inputs * layer.outputs, layer.runs, 0, [&](Band band) {
    const Floats out{args.out.at<float>(band.first), band.rows, layer.outputs, args.out.strides[0]};
    band.multiply(layer, out, [&](int64_t row) { return args.x.at<float>(band.first + row); });
  });
}

// Overwrites the first `width` values of the row. A gated row has their factors after them.
inline void activate_row(ActivationKind kind, float* row, int64_t width, bool gated) {
  with_activation(kind, [&](auto curve) {
    for_each_vector(width, [=](int64_t col, auto count) {
      const Vec value = curve(load(row + col, count)).value;
      store(row + col, gated ? value * load(row + width + col, count) : value, count);
    });
  });
}

inline void int8_after_attention(const Int8AfterAttention& args) {
  const Int8Layer &ffn_in = args.ffn_in, &ffn_out = args.ffn_out;
  const int64_t runs = larger(ffn_in.runs, ffn_out.runs), weights = ffn_in.inputs * ffn_in.outputs;
  const int64_t outputs = larger(ffn_in.outputs, ffn_out.outputs);
  for_each_band(args.mixed.shape[0], weights, runs, outputs, [&](Band band) {
    const auto normalize = [&](const LayerNorm& norm, Floats update, int64_t row) {
      normalize_row<FixedOrderSum>(norm, band.first + row, update[row]);
      return norm.out.at<float>(band.first + row);
    };
    const Floats attended = band.apply(
        args.attention_out, [&](int64_t row) { return args.mixed.at<float>(band.first + row); });
    const Floats inner = band.apply(
        ffn_in, [&](int64_t row) { return normalize(args.attention_norm, attended, row); });
    const Floats update = band.apply(ffn_out, [&](int64_t row) {
      activate_row(args.activation, inner[row], ffn_out.inputs, inner.cols > ffn_out.inputs);
      return inner[row];
    });
    band.for_each_row([&](int64_t row) { normalize(args.ffn_norm, update, row); });
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
