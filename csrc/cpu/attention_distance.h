// Learnt scores by distance: MPNet's bias, and DeBERTa's two products with tables of positions.
//
// The terms of a score are two entries of its bucket. The query's entry is its product with the key
// table, plus the bias, and is computed for each block of queries. The key's entry is its product
// with the query table, and is computed once for the head. Both are in the units of q k.
#pragma once

#include "cpu/attention_buckets.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kKeyBlock = kQueries;  // These keys are multiplied by a table together.
constexpr int64_t kMargin = 16;          // What `Strip` needs, in whole cache lines.

// The number of rows in each table, and in the largest. A table that was not given has none.
struct TableSizes {
  int64_t key_table, query_table, any;

  explicit TableSizes(const DistanceTables& tables)
      : key_table(tables.key_table.shape[0]),
        query_table(tables.query_table.shape[0]),
        any(larger(tables.bias.shape[0], larger(key_table, query_table))) {}
};

// Room for the entries by query and by key, or for their gradients.
struct EntryBuffers {
  Buffer by_query, by_key;

  EntryBuffers(Arena& arena, TableSizes rows, int64_t length)
      : by_query(arena.take(rows.any, kQueries)),
        by_key(arena.take(rows.query_table, length + 2 * kMargin)) {}
};

struct DistanceBuffers {
  TableBuffers key_table, query_table;
  EntryBuffers entries;
  Buffer k_t;

  DistanceBuffers(Arena& arena, TableSizes rows, int64_t length, int64_t dim)
      : key_table(arena, rows.key_table, dim),
        query_table(arena, rows.query_table, dim),
        entries(arena, rows, length),
        k_t(arena.take(rows.query_table ? dim : 0, kKeyBlock)) {}
};

// One head's part of a table of [buckets, heads, dim].
template <class T>
Matrix<T> head_of(const Tensor& table, const Head& head) {
  return {table.at<T>(0, head.number), table.shape[0], table.cols(), table.strides[0]};
}

// Adds the terms to one head's scores, a block of queries at a time. Without them, it does nothing.
template <class T>
struct DistanceTerms {
  using Engine = typename Best<T>::Engine;

  const Attention& args;
  const Head& head;
  const DistanceBuffers& buffers;
  const Buckets buckets;
  BucketRange range;  // The buckets that the head can touch.
  Table<T> key_table, query_table;
  ByBucket by_query, by_key;

  DistanceTerms(const Attention& attention, const Head& part, const DistanceBuffers& room,
                Lookahead& next)
      : args(attention),
        head(part),
        buffers(room),
        buckets{args.by_distance->buckets.at<int32_t>(), args.by_distance->buckets.shape[0] / 2} {
    if (!buckets.numbers) return;
    const DistanceTables& tables = args.by_distance->tables;
    range = buckets.of(args, head);
    if (tables.key_table.data) {
      key_table = {head_of<T>(tables.key_table, head), range, buffers.key_table};
    }
    if (!tables.query_table.data) return;
    query_table = {head_of<T>(tables.query_table, head), range, buffers.query_table};
    by_key = ByBucket::of(buffers.entries.by_key, range, head.keys + 2 * kMargin);
    by_key.first_column = head.first_key - kMargin;
    for_each_key_block(by_key, [&](Matrix<T> k, ByBucket products) {
      query_table.times(pack_transposed(across<Engine>(k), buffers.k_t), products, next);
    });
  }

  void start(const QueryBlock& block, Floats q_t, Lookahead& next) {
    if (!buckets.numbers) return;
    const auto make = key_table ? ByBucket::of : ByBucket::zeros;
    by_query = make(buffers.entries.by_query, buckets.of(block), block.count);
    if (key_table) key_table.times(q_t, by_query, next);
    const Tensor& bias = args.by_distance->tables.bias;
    for (int64_t row = 0; bias.data && row < by_query.values.rows; ++row) {
      const Vec term =
          splat(*bias.at<float>(by_query.first_bucket + row, head.number) / args.scale);
      for (int64_t lane = 0; lane < block.count; lane += kLanes) {
        add_to(by_query.values[row] + lane, term, Whole{});
      }
    }
  }

  void spread(const QueryBlock& block, Floats tile, int64_t first_key) const {
    if (buckets.numbers) BucketedTile{buckets, block, tile, first_key}.spread(by_query, by_key);
  }

  // Calls `body(k, entries)` for each block of keys, with only the buckets that it can touch.
  template <class Body>
  void for_each_key_block(ByBucket entries, Body body) const {
    for (int64_t first = 0; first < head.keys; first += kKeyBlock) {
      const Matrix<T> k = head.visible<T>(args.k).row_block(first, kKeyBlock);
      const int64_t key = head.first_key + first;
      body(k, entries.block(buckets.between(args, head, key, key + k.rows), key, k.rows));
    }
  }
};

struct DistanceGradientBuffers {
  EntryBuffers entries;
  Buffer key_table, query_table, packed_sums, k;

  DistanceGradientBuffers(Arena& arena, TableSizes rows, int64_t length, int64_t dim)
      : entries(arena, rows, length),
        key_table(arena.take(rows.key_table, dim)),
        query_table(arena.take(rows.query_table, dim)),
        packed_sums(arena.take(rows.any, kQueries)),
        k(arena.take(rows.query_table ? kKeyBlock : 0, dim)) {}
};

// Sums the gradients of the scores by bucket, and passes the sums on to the queries, the keys and
// the tables. Without terms, it does nothing.
template <class T>
class DistanceGradients {
  using Engine = typename Best<T>::Engine;

 public:
  DistanceGradients(const DistanceTerms<T>& terms, const DistanceGradientBuffers& buffers)
      : terms_(terms), buffers_(buffers) {
    const int64_t dim = terms.args.q.cols();
    if (terms.key_table) key_table_ = ByBucket::zeros(buffers.key_table, terms.range, dim);
    if (!terms.query_table) return;
    query_table_ = ByBucket::zeros(buffers.query_table, terms.range, dim);
    by_key_ = ByBucket::zeros(buffers.entries.by_key, terms.range, terms.by_key.values.cols);
    by_key_.first_column = terms.by_key.first_column;
  }

  void start(const QueryBlock& block) {
    by_query_ = ByBucket::zeros(buffers_.entries.by_query, terms_.by_query.range(), block.count);
  }

  void collect(const QueryBlock& block, Floats tile, int64_t first_key) const {
    if (!terms_.buckets.numbers) return;
    BucketedTile{terms_.buckets, block, tile, first_key}.collect(by_query_, by_key_);
  }

  // Ends a block of queries. `q` is packed as a right operand.
  void finish_queries(Floats q, Floats grad_q_t, Lookahead& next) const {
    if (terms_.key_table) {
      terms_.key_table.weigh(by_query_, grad_q_t, true, next);
      add_to_table(key_table_, by_query_, q, next);
    }
    if (!partials().bias.data) return;
    const Floats sums = by_query_.values, bias = partial(partials().bias, by_query_.range());
    for (int64_t row = 0; row < sums.rows; ++row) {
      Vec total{};
      for_each_vector(sums.cols,
                      [&](int64_t lane, auto count) { total += load(sums[row] + lane, count); });
      *bias[row] += fold_lanes(total) / terms_.args.scale;
    }
  }

  // Ends the head. `grad_k` has a row for each of its keys, and `staging` holds a block of them.
  void finish(Floats grad_k, Buffer staging, Lookahead& next) const {
    if (terms_.key_table) add(key_table_.values, partial(partials().key_table, terms_.range));
    if (!terms_.query_table) return;
    terms_.for_each_key_block(by_key_, [&](Matrix<T> k, ByBucket sums) {
      const Floats grad_k_t = terms_.buffers.k_t.shaped(k.cols, k.rows);
      terms_.query_table.weigh(sums, grad_k_t, false, next);
      add(transpose(grad_k_t, staging),
          grad_k.row_block(sums.first_column - terms_.head.first_key, k.rows));
      add_to_table(query_table_, sums, pack(down<Engine>(k), buffers_.k), next);
    });
    add(query_table_.values, partial(partials().query_table, terms_.range));
  }

 private:
  void add_to_table(ByBucket table, ByBucket sums, Floats x, Lookahead& next) const {
    multiply<Engine>(packed_if_needed(across<Engine>(sums.values), buffers_.packed_sums), x,
                     table.block(sums.range(), 0, table.values.cols).values, true, next);
  }

  const DistanceTables& partials() const { return terms_.args.by_distance->partials; }

  // This head's rows in the partial sums of its sequence's group.
  Floats partial(const Tensor& sums, BucketRange range) const {
    const int64_t group = terms_.head.sequence % terms_.args.by_distance->groups;
    return {sums.at<float>(group, range.first) + terms_.head.number * sums.strides[2], range.count,
            sums.dims == 4 ? sums.cols() : 1, sums.strides[1]};
  }

  const DistanceTerms<T>& terms_;
  const DistanceGradientBuffers& buffers_;
  ByBucket by_query_, by_key_, key_table_, query_table_;  // The gradients of those of `terms_`.
};

}  // namespace lit_bert::cpu::LIT_ISA
