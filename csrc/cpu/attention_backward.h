// The backward pass of attention. It recomputes each tile of probabilities from the saved
// statistics. One thread computes all gradients of a head, so there are no atomics and the result
// is deterministic.
#pragma once

#include "cpu/attention_distance.h"
#include "cpu/attention_relative.h"

namespace lit_bert::cpu::LIT_ISA {

struct BackwardBuffers {
  Buffer k, k_t, v, staging;
  Buffer q, q_t, grad_out, grad_out_t, grad_q_t;
  Buffer probs, grad_scores, packed, table_q, table_grad_out;
  RelativeBuffers relative;
  DistanceBuffers distance;
  DistanceGradientBuffers grad_distance;

  BackwardBuffers(Arena& arena, int64_t length, int64_t dim, int64_t span, TableSizes tables)
      : k(arena.take(length, dim)),
        k_t(arena.take(dim, length)),
        v(arena.take(length, dim)),
        staging(arena.take(kQueries, dim)),
        q(arena.take(kQueries, dim)),
        q_t(arena.take(dim, kQueries)),
        grad_out(arena.take(kQueries, dim)),
        grad_out_t(arena.take(dim, kQueries)),
        grad_q_t(arena.take(dim, kQueries)),
        probs(arena.take(kKeys, kQueries)),
        grad_scores(arena.take(kKeys, kQueries)),
        packed(arena.take(kKeys, kQueries)),
        table_q(arena.take(span, kQueries)),
        table_grad_out(arena.take(span, kQueries)),
        relative(arena, span, dim),
        distance(arena, tables, length, dim),
        grad_distance(arena, tables, length, dim) {}
};

// Sums the gradients of a range of keys or values in fp32. The range only moves forward.
template <class T>
class KeyGradients {
 public:
  KeyGradients(Arena& arena, Matrix<T> target)
      : target_(target), sums_(arena.take(target.rows, target.cols).shaped(0, target.cols)) {}

  // Writes out the keys before `first`, and returns the sums of the `count` keys from there.
  Floats move_to(int64_t first, int64_t count) {
    const int64_t done = smaller(sums_.rows, first - first_), kept = sums_.rows - done;
    copy(sums_.row_block(0, done), target_.row_block(first_, done));
    for (int64_t unseen = first_ + done; unseen < first; ++unseen) {
      std::memset(static_cast<void*>(target_[unseen]), 0, target_.cols * sizeof(T));
    }
    std::memmove(sums_[0], sums_[done], kept * sums_.stride * sizeof(float));
    std::memset(sums_[kept], 0, (count - kept) * sums_.stride * sizeof(float));
    first_ = first, sums_.rows = count;
    return sums_;
  }

  void finish() { move_to(target_.rows, 0); }

 private:
  Matrix<T> target_;
  Floats sums_;
  int64_t first_ = 0;
};

struct SoftmaxGradient {
  float largest[kQueries] = {}, normaliser[kQueries] = {};
  float expected[kQueries] = {};  // The sum of prob * grad_prob, which equals dot(out, grad_out).

  template <class T>
  SoftmaxGradient(Floats stats, Matrix<T> out, Matrix<T> grad_out) {
    for (int64_t query = 0; query < out.rows; ++query) {
      Vec dot{};
      for_each_vector(out.cols, [&](int64_t d, auto count) {
        dot += load(out[query] + d, count) * load(grad_out[query] + d, count);
      });
      largest[query] = stats[query][0];
      normaliser[query] = stats[query][1];
      expected[query] = sum_lanes(dot);
    }
  }

  // Turns scores into probabilities after dropout, and the gradients of those probabilities into
  // the gradients of the scores.
  void apply(Floats scores, Floats grads, int64_t first_key, const QueryBlock& block, float scale,
             const Dropout dropout) const {
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      const Vec peak = load(largest + lane), norm = load(normaliser + lane);
      const Vec mean = load(expected + lane);
      for (int64_t key = 0; key < scores.rows; ++key) {
        const Vec prob = exp2((load(scores[key] + lane) - peak) * (scale * kLog2E)) * norm;
        Vec kept = splat(dropout.scale);
        if (dropout.threshold) kept = block.keeps(dropout, lane, first_key + key) ? kept : Vec{};
        store(scores[key] + lane, prob * kept);
        store(grads[key] + lane, prob * scale * (load(grads[key] + lane) * kept - mean));
      }
    }
  }
};

template <class T>
void attend_backward(const Attention& args, const AttentionGrads& grads, const Head& head,
                     Floats grad_k, Floats grad_v, const BackwardBuffers& buffers, Lookahead next) {
  using Engine = typename Best<T>::Engine;
  const int64_t dim = args.q.cols();
  const Floats k = pack(across<Engine>(head.visible<T>(args.k)), buffers.k);
  const Floats k_t = pack_transposed(down<Engine>(head.visible<T>(args.k)), buffers.k_t);
  const Floats v = pack(across<Engine>(head.visible<T>(args.v)), buffers.v);
  Relative<T> relative(args, head, buffers.relative);
  DistanceTerms<T> terms(args, head, buffers.distance, next);
  DistanceGradients<T> grad_terms(terms, buffers.grad_distance);

  for (int64_t first = 0; first < head.queries; first += kQueries) {
    const auto slice = [&](const Tensor& x) {
      return head.by_query<T>(x).row_block(first, kQueries);
    };
    const QueryBlock block(args, head, first);
    const Floats q = pack(down<Engine>(slice(args.q)), buffers.q);
    const Floats q_t = pack_transposed(across<Engine>(slice(args.q)), buffers.q_t);
    const Floats grad_out = pack(down<Engine>(slice(grads.out)), buffers.grad_out);
    const Floats grad_out_t = pack_transposed(across<Engine>(slice(grads.out)), buffers.grad_out_t);
    const Floats grad_q_t = buffers.grad_q_t.shaped(dim, block.count);
    const SoftmaxGradient softmax(head.by_query<float>(args.stats).row_block(first, kQueries),
                                  slice(args.out), slice(grads.out));
    terms.start(block, q_t, next);
    grad_terms.start(block);
    relative.start(block);
    const ByBucket table_q = relative.times(q_t, buffers.table_q, next);
    const ByBucket table_grad_out = relative.times(grad_out_t, buffers.table_grad_out, next);

    for (int64_t key = block.first_key(); key < block.end_key(); key += kKeys) {
      const int64_t keys = smaller(kKeys, block.end_key() - key), packed = key - head.first_key;
      const Floats probs = buffers.probs.shaped(keys, block.count);
      const Floats grad_scores = buffers.grad_scores.shaped(keys, block.count);
      multiply<Engine>(k.row_block(packed, keys), q_t, probs, false, next);
      multiply<Engine>(v.row_block(packed, keys), grad_out_t, grad_scores, false, next);
      relative.spread(table_q, probs, key);
      relative.spread(table_grad_out, grad_scores, key);
      terms.spread(block, probs, key);
      block.mask(probs, key);
      softmax.apply(probs, grad_scores, key, block, args.scale, args.dropout);
      relative.collect(grad_scores, key);
      grad_terms.collect(block, grad_scores, key);
      multiply<Engine>(packed_if_needed(across<Engine>(probs), buffers.packed), grad_out,
                       grad_v.row_block(packed, keys), true, next);
      multiply<Engine>(packed_if_needed(across<Engine>(grad_scores), buffers.packed), q,
                       grad_k.row_block(packed, keys), true, next);
      multiply<Engine>(key_columns<Engine>(k_t, packed, keys),
                       packed_if_needed(down<Engine>(grad_scores), buffers.packed), grad_q_t,
                       key > block.first_key(), next);
    }
    relative.add_weighted_rows(grad_q_t, next);
    grad_terms.finish_queries(q, grad_q_t, next);
    copy(transpose(grad_q_t, buffers.staging), slice(grads.q));
  }
  grad_terms.finish(grad_k, buffers.staging, next);
}

// With a window, a head is taken a part at a time, so that its keys stay in the cache.
template <class T>
void differentiate_head(const Attention& args, const AttentionGrads& grads, const Head& head,
                        const Head* following, Arena arena) {
  const int64_t step = round_up(larger(256, int64_t{4} * args.window), kQueries);
  KeyGradients<T> grad_k(arena, head.by_token<T>(grads.k));
  KeyGradients<T> grad_v(arena, head.by_token<T>(grads.v));
  for (int64_t first = 0; first < head.queries; first += step) {
    const Head part = head.part(args, first, step);
    Lookahead next;
    next.add(part.by_query<T>(grads.q));
    next.add(part.visible<T>(grads.k));
    next.add(part.visible<T>(grads.v));
    const bool is_last = first + step >= head.queries;
    if (!is_last || following) {
      const Head coming =
          is_last ? following->part(args, 0, step) : head.part(args, first + step, step);
      next.add(coming.visible<T>(args.k));
      next.add(coming.visible<T>(args.v));
      next.add(coming.by_query<T>(args.q));
      next.add(coming.by_query<T>(args.out));
      next.add(coming.by_query<T>(grads.out));
    }
    Arena rest = arena;
    const BackwardBuffers buffers(rest, part.keys, args.q.cols(), args.relative.shape[0],
                                  TableSizes(args.by_distance->tables));
    attend_backward<T>(args, grads, part, grad_k.move_to(part.first_key, part.keys),
                       grad_v.move_to(part.first_key, part.keys), buffers, next);
  }
  grad_k.finish();
  grad_v.finish();
}

template <class T>
void attention_backward(const Attention& args, const AttentionGrads& grads) {
  const int64_t longest = longest_sequence(args), dim = args.q.cols();
  const TableSizes tables(args.by_distance->tables);
  const int64_t floats = 2 * longest * Arena::stride_for(dim) +  // For the two KeyGradients.
                         floats_for<BackwardBuffers>(longest, dim, args.relative.shape[0], tables);
  const auto differentiate = [&](const Head& head, const Head* following, Arena arena) {
    differentiate_head<T>(args, grads, head, following, arena);
  };
  const int64_t groups = args.by_distance->groups;
  groups ? for_each_head_by_group(args, groups, floats, differentiate)
         : for_each_head(args, {1, longest}, floats, differentiate);
}

}  // namespace lit_bert::cpu::LIT_ISA
