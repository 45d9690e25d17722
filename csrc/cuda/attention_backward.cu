// The backward pass of attention, as two kernels. In the first, each block owns some queries; in
// the second, each block owns some keys. Both recompute the scores. No two blocks add to the same
// gradient, so there are no atomics and the result is deterministic.
#include "cuda/attention_relative.cuh"

namespace lit_bert::cuda {
namespace {

template <class T>
LIT_DEVICE QueryNote make_note(const Attention& args, const AttentionGrads& grads, const Work& work,
                               const Query& query) {
  const T* out = work.of_query<T>(args.out, query.number);
  const T* grad_out = work.of_query<T>(grads.out, query.number);
  float expected = 0;
#pragma unroll 1
  for (int col = lane() % kQuad * 4; col < args.out.shape[2]; col += kQuad * 4) {
    const Floats<4> a = load<4>(out + col), b = load<4>(grad_out + col);
#pragma unroll
    for (int i = 0; i < 4; ++i) expected += a[i] * b[i];
  }
  const float* stats = work.of_query<float>(args.stats, query.number);
  const QueryNote note{stats[0] - log2f(stats[1]), reduce_lanes<kQuad>(expected, Sum{}),
                       query.position, query.dropout_key};
  if (query.real && lane() % kQuad == 0) {
    *reinterpret_cast<QueryNote*>(work.of_query<float>(args.scratch, query.number)) = note;
  }
  return note;
}

// Turns scores into probabilities after dropout, without dropout's scale factor. Also turns the
// gradients of those probabilities into the gradients of the scores. `note_of` and `key_of` give
// each element's query and key.
template <int kCols, class NoteOf, class KeyOf>
LIT_DEVICE void differentiate_softmax(const Attention& args, Fragment<kCols>& scores,
                                      Fragment<kCols>& grads, NoteOf note_of, KeyOf key_of) {
  const float scale = args.scale * kLog2E;
  const auto run = [&](auto keeps) {
    scores.for_each([&](float& x, Element at) {
      const QueryNote note = note_of(at);
      const float prob = ptx::exp2(fmaf(x, scale, -note.log_total));
      const bool kept = keeps(note.dropout_key, key_of(at));
      grads[at] = prob * fmaf(kept ? grads[at] : 0, args.dropout.scale, -note.expected);
      x = kept ? prob : 0;
    });
  };
  if (!args.dropout.threshold) return run([](uint32_t, uint32_t) { return true; });
  run([&](uint32_t dropout_key, uint32_t key) { return args.dropout.keeps(dropout_key, key); });
}

template <class P>
LIT_DEVICE void differentiate_queries(const Attention& args, const AttentionGrads& grads) {
  using T = typename P::T;
  const Work work(args, Owning::kQueries, P::kOwn);
  if (work.count == 0) return;
  auto& own = shared_memory<typename P::Shared>().own;
  auto &q = own[0], &grad_out = own[1];
  fetch<P::kThreads>(q, work.by_query<T>(args.q), work.first);
  fetch<P::kThreads>(grad_out, work.by_query<T>(grads.out), work.first);
  const Query queries[2] = {{args, work, row_in_tile(0)}, {args, work, row_in_tile(1)}};
  const QueryNote notes[2] = {make_note<T>(args, grads, work, queries[0]),
                              make_note<T>(args, grads, work, queries[1])};
  Relative<P> relative(args, work, queries);
  if (relative) {
#pragma unroll 1
    for (int i = 0; i < 2; ++i) relative.project(own[i], i ? kGradProbPlane : kScorePlane);
  }

  Fragment<P::kDim> grad_q;
  stream_keys<P>(args, work, [&](const auto& k, const auto& v, int first) {
    auto scores = dot_rows(q, k), grad = dot_rows(grad_out, v);
    if (relative) {
      relative.add_to(scores, first, kScorePlane);
      relative.add_to(grad, first, kGradProbPlane);
    }
    hide_keys(args, work, queries, scores, first);
    differentiate_softmax(
        args, scores, grad, [&](Element at) { return notes[at.half]; },
        [&](Element at) { return first + at.col(); });
    if (relative) {
      relative.keep_inner(grad, first, kGradScorePlane);
      relative.sum_ends(grad, first);
    }
    add_product(grad_q, grad, k);
  });
  if (relative) relative.add_table(grad_q, kGradScorePlane, [](float x, int, int) { return x; });
  write_rows(work.by_query<T>(grads.q), work.first, grad_q, {args.scale, args.scale}, q);
}

// Here the tiles of scores are transposed: a row is a key, and a column a query.
template <class P>
LIT_DEVICE void differentiate_keys(const Attention& args, const AttentionGrads& grads) {
  using T = typename P::T;
  const Work work(args, Owning::kKeys, P::kOwn);
  if (work.count == 0) return;
  auto& shared = shared_memory<typename P::Shared>();
  auto &k = shared.own[0], &v = shared.own[1];
  fetch<P::kThreads>(k, work.by_token<T>(args.k, work.length), work.first);
  fetch<P::kThreads>(v, work.by_token<T>(args.v, work.length), work.first);

  const Mask mask = work.mask(args);
  const int begin = work.queries_below(args, mask.first_query(work.first));
  const int end = work.queries_below(args, mask.end_query(work.first + work.count - 1));
  const auto fill = [&](auto& stage, int first) {
    fetch<P::kThreads>(stage.tiles[0], work.by_query<T>(args.q, end), first);
    fetch<P::kThreads>(stage.tiles[1], work.by_query<T>(grads.out, end), first);
    if (threadIdx.x >= P::kStreamed) return;
    const int query = min(first + static_cast<int>(threadIdx.x), end - 1);
    fetch_chunk(&stage.notes[threadIdx.x], work.of_query<float>(args.scratch, query), true);
  };
  const auto key_of = [&](Element at) { return work.first + row_in_tile(at.half); };

  Fragment<P::kDim> grad_k, grad_v;
  stream_tiles(shared.stages, begin, end, fill, [&](const auto& stage, int first) {
    if (work.warp_is_idle()) return;
    const auto &q = stage.tiles[0], &grad_out = stage.tiles[1];
    const auto note_of = [&](Element at) { return stage.notes[at.col()]; };
    auto scores = dot_rows(k, q), grad = dot_rows(v, grad_out);
    if (args.relative.data) {
      scores.for_each([&](float& x, Element at) {
        const int query = min(first + at.col(), end - 1);
        const int key = key_of(at), reach = table_rows(args) / 2;
        const int row = key - clamp(note_of(at).position, key - reach, key + reach) + reach;
        x += plane_of(args, work, query, kScorePlane)[row];
        grad[at] += plane_of(args, work, query, kGradProbPlane)[row];
      });
    }
    if (first + P::kStreamed > end ||
        mask.end_key(stage.notes[0].position) < work.first + work.count ||
        mask.first_key(stage.notes[P::kStreamed - 1].position) > work.first) {
      scores.for_each([&](float& x, Element at) {
        const int position = note_of(at).position, key = key_of(at);
        const bool seen = key >= mask.first_key(position) && key < mask.end_key(position);
        if (first + at.col() >= end || !seen) x = -kInfinity;
      });
    }
    differentiate_softmax(args, scores, grad, note_of, key_of);
    add_product(grad_v, scores, grad_out);
    add_product(grad_k, grad, q);
  });
  const float kept = args.dropout.scale;
  write_rows(work.by_token<T>(grads.k, work.length), work.first, grad_k, {args.scale, args.scale},
             k);
  write_rows(work.by_token<T>(grads.v, work.length), work.first, grad_v, {kept, kept}, v);
}

template <class P>
__global__ void __launch_bounds__(P::kThreads, P::kBlocks)
    attention_queries_kernel(const __grid_constant__ Attention args,
                             const __grid_constant__ AttentionGrads grads) {
  if constexpr (P::kCompiled) differentiate_queries<P>(args, grads);
}

template <class P>
__global__ void __launch_bounds__(P::kThreads, P::kBlocks)
    attention_keys_kernel(const __grid_constant__ Attention args,
                          const __grid_constant__ AttentionGrads grads) {
  if constexpr (P::kCompiled) differentiate_keys<P>(args, grads);
}

}  // namespace

void attention_backward(const Attention& args, const AttentionGrads& grads) {
  require_chunks({&grads.out, &grads.q, &grads.k, &grads.v, &args.scratch});
  with_plan<true>(args, [&](auto plan) {
    using P = decltype(plan);
    P::launch("attention_queries", attention_queries_kernel<P>, Owning::kQueries, args, grads);
    P::launch("attention_keys", attention_keys_kernel<P>, Owning::kKeys, args, grads);
  });
}

}  // namespace lit_bert::cuda
