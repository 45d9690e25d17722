// The forward pass of attention, following FlashAttention-2 (Dao, arXiv 2307.08691). A block owns
// consecutive queries and streams their keys, with an online softmax in registers.
#include <cfloat>

#include "cuda/attention_relative.cuh"

namespace lit_bert::cuda {
namespace {

template <class P>
LIT_DEVICE void attend(const Attention& args) {
  using T = typename P::T;
  const Work work(args, Owning::kQueries, P::kOwn);
  if (work.count == 0) return;
  auto& q = shared_memory<typename P::Shared>().own[0];
  fetch<P::kThreads>(q, work.by_query<T>(args.q), work.first);
  const Query queries[2] = {{args, work, row_in_tile(0)}, {args, work, row_in_tile(1)}};
  Relative<P> relative(args, work, queries);
  if (relative) relative.project(q, kScorePlane);

  const float scale = args.scale * kLog2E;
  // The maximum starts finite, because a window may hide a query's first tiles entirely.
  float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};
  const auto weigh = [&](float score, int half) {
    return ptx::exp2(fmaf(score, scale, -peak[half]));
  };
  const auto drop = [&](float weight, int half, uint32_t key) {
    return args.dropout.keeps(queries[half].dropout_key, key) ? weight : 0;
  };

  Fragment<P::kDim> out;
  stream_keys<P>(args, work, [&](const auto& k, const auto& v, int first) {
    auto tile = dot_rows(q, k);
    if (relative) {
      relative.add_to(tile, first, kScorePlane);
      relative.keep_inner(tile, first, kScorePlane);  // Raw scores, as the maximum may still grow.
    }
    hide_keys(args, work, queries, tile, first);

    float top[2] = {-kInfinity, -kInfinity}, decay[2];
    tile.for_each([&](float x, Element at) { top[at.half] = fmaxf(top[at.half], x); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float risen = fmaxf(peak[half], reduce_lanes<kQuad>(top[half], Max{}) * scale);
      decay[half] = ptx::exp2(peak[half] - risen);
      peak[half] = risen;
      total[half] *= decay[half];
      relative.scale_ends(half, decay[half]);
    }
    out.for_each([&](float& x, Element at) { x *= decay[at.half]; });

    tile.for_each([&](float& x, Element at) { total[at.half] += x = weigh(x, at.half); });
    if (args.dropout.threshold) {
      tile.for_each([&](float& x, Element at) { x = drop(x, at.half, first + at.col()); });
    }
    if (relative) relative.sum_ends(tile, first);
    add_product(out, tile, v);
  });
  if (relative) {
    relative.add_table(out, kScorePlane, [&](float score, int half, int key) {
      return drop(weigh(score, half), half, key);
    });
  }

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float normaliser = 1 / reduce_lanes<kQuad>(total[half], Sum{});
    factors[half] = normaliser * args.dropout.scale;
    if (queries[half].real && lane() % kQuad == 0) {
      float* stats = work.of_query<float>(args.stats, queries[half].number);
      stats[0] = peak[half], stats[1] = normaliser;
    }
  }
  write_rows(work.by_query<T>(args.out), work.first, out, factors, q);
}

template <class P>
__global__ void __launch_bounds__(P::kThreads, P::kBlocks)
    attention_forward_kernel(const __grid_constant__ Attention args) {
  if constexpr (P::kCompiled) attend<P>(args);
}

}  // namespace

int64_t attention_scratch(int64_t table_rows, bool backward) {
  if (!backward) return table_rows ? kNoteFloats + table_rows : 0;
  return divide_up(kNoteFloats + kPlanes * table_rows, kNoteFloats) * kNoteFloats;
}

void attention_forward(const Attention& args) {
  with_plan<false>(args, [&](auto plan) {
    using P = decltype(plan);
    P::launch("attention_forward", attention_forward_kernel<P>, Owning::kQueries, args);
  });
}

}  // namespace lit_bert::cuda
