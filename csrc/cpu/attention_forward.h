// Attention with an online softmax. A name that ends in _t is a transpose.
#pragma once

#include "cpu/attention_distance.h"
#include "cpu/attention_relative.h"

namespace lit_bert::cpu::LIT_ISA {

struct ForwardBuffers {
  Buffer k, v_t, staging, q_t, scores, probs, out_t, table_q;
  RelativeBuffers relative;
  DistanceBuffers distance;

  ForwardBuffers(Arena& arena, int64_t length, int64_t dim, int64_t span, TableSizes tables)
      : k(arena.take(length, dim)),
        v_t(arena.take(dim, length)),
        staging(arena.take(kQueries, dim)),
        q_t(arena.take(dim, kQueries)),
        scores(arena.take(kKeys, kQueries)),
        probs(arena.take(kKeys, kQueries)),
        out_t(arena.take(dim, kQueries)),
        table_q(arena.take(span, kQueries)),
        relative(arena, span, dim),
        distance(arena, tables, length, dim) {}
};

struct OnlineSoftmax {
  float largest[kQueries], total[kQueries];

  // The maximum starts finite, because a window may hide a query's first tiles entirely.
  OnlineSoftmax() {
    for (int64_t lane = 0; lane < kQueries; ++lane) largest[lane] = -__FLT_MAX__, total[lane] = 0;
  }

  // Turns a tile of scores into unnormalized probabilities after dropout, and rescales the running
  // sums to the new maximum.
  void absorb(Floats scores, int64_t first_key, Floats out_t, Floats relative_sums,
              const QueryBlock& block, float scale, const Dropout dropout) {
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      Vec peak = load(largest + lane), sum{};
      for (int64_t key = 0; key < scores.rows; ++key) peak = max(peak, load(scores[key] + lane));
      for (int64_t key = 0; key < scores.rows; ++key) {
        Vec prob = exp2((load(scores[key] + lane) - peak) * (scale * kLog2E));
        sum += prob;
        if (dropout.threshold) prob = block.keeps(dropout, lane, first_key + key) ? prob : Vec{};
        store(scores[key] + lane, prob);
      }
      const Vec shrink = exp2((load(largest + lane) - peak) * (scale * kLog2E));
      store(largest + lane, peak);
      store(total + lane, load(total + lane) * shrink + sum);
      if (first_key == block.first_key()) continue;
      rescale(out_t, lane, shrink);
      rescale(relative_sums, lane, shrink);
    }
  }

  static void rescale(Floats out_t, int64_t lane, Vec factor) {
    for (int64_t d = 0; d < out_t.rows; ++d) store(out_t[d] + lane, load(out_t[d] + lane) * factor);
  }
};

template <class T>
void attend(const Attention& args, const Head& head, const ForwardBuffers& buffers,
            Lookahead next) {
  using Engine = typename Best<T>::Engine;
  const Floats k = pack(across<Engine>(head.visible<T>(args.k)), buffers.k);
  const Floats v_t = pack_transposed(down<Engine>(head.visible<T>(args.v)), buffers.v_t);
  Relative<T> relative(args, head, buffers.relative);
  DistanceTerms<T> terms(args, head, buffers.distance, next);

  for (int64_t first = 0; first < head.queries; first += kQueries) {
    const QueryBlock block(args, head, first);
    const Matrix<T> q = head.by_query<T>(args.q).row_block(first, kQueries);
    const Floats q_t = pack_transposed(across<Engine>(q), buffers.q_t);
    const Floats out_t = buffers.out_t.shaped(q.cols, block.count);
    terms.start(block, q_t, next);
    relative.start(block);
    const ByBucket table_q = relative.times(q_t, buffers.table_q, next);
    OnlineSoftmax softmax;

    for (int64_t key = block.first_key(); key < block.end_key(); key += kKeys) {
      const int64_t keys = smaller(kKeys, block.end_key() - key), packed = key - head.first_key;
      const Floats scores = buffers.scores.shaped(keys, block.count);
      multiply<Engine>(k.row_block(packed, keys), q_t, scores, false, next);
      relative.spread(table_q, scores, key);
      terms.spread(block, scores, key);
      block.mask(scores, key);
      softmax.absorb(scores, key, out_t, relative.sums.values, block, args.scale, args.dropout);
      relative.collect(scores, key);
      multiply<Engine>(key_columns<Engine>(v_t, packed, keys),
                       packed_if_needed(down<Engine>(scores), buffers.probs), out_t,
                       key > block.first_key(), next);
    }
    relative.add_weighted_rows(out_t, next);

    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      OnlineSoftmax::rescale(out_t, lane, args.dropout.scale / load(softmax.total + lane));
    }
    copy(transpose(out_t, buffers.staging), head.by_query<T>(args.out).row_block(first, kQueries));
    const Floats stats = head.by_query<float>(args.stats).row_block(first, kQueries);
    for (int64_t query = 0; query < block.count; ++query) {
      stats[query][0] = softmax.largest[query];
      stats[query][1] = 1 / softmax.total[query];
    }
  }
}

// Each part packs the keys that it sees, so long heads are cut only for one of two reasons: to give
// every thread some work, or to keep the keys of a window in the cache. The parts are whole blocks
// of queries, so they do not change the result.
inline Parts choose_parts(const Attention& args, int64_t longest) {
  constexpr int64_t kSmallestPart = 512;
  const int64_t wanted = divide_up(kTasksPerThread * thread_count(), larger(1, count_heads(args)));
  const int64_t shared = thread_count() > 1 ? divide_up(longest, wanted) : longest;
  const int64_t queries =
      round_up(larger(kSmallestPart, smaller(shared, int64_t{8} * args.window)), kQueries);
  return {divide_up(smaller(longest, args.q.shape[0]), queries), queries};
}

template <class T>
void attention_forward(const Attention& args) {
  const int64_t longest = longest_sequence(args), dim = args.q.cols(),
                span = args.relative.shape[0];
  const TableSizes tables(args.by_distance->tables);
  const int64_t floats = floats_for<ForwardBuffers>(longest, dim, span, tables);
  for_each_head(args, choose_parts(args, longest), floats,
                [&](const Head& head, const Head* following, Arena arena) {
                  if (head.queries == 0) return;
                  Lookahead next;
                  if (following) {
                    next.add(following->visible<T>(args.k));
                    next.add(following->visible<T>(args.v));
                    next.add(following->by_query<T>(args.q));
                    next.add(following->by_query<T>(args.out));
                  }
                  attend<T>(args, head, ForwardBuffers(arena, head.keys, dim, span, tables), next);
                });
}

}  // namespace lit_bert::cpu::LIT_ISA
