// NEZHA's relative positions. For query i, row clamp(j - i, -reach, reach) + reach of a table is
// added to key j and to value j.
//
// The kernel never computes those sums. It multiplies the table by a block of queries once, and
// `spread` adds the results to the scores. `collect` does the reverse: it sums a tile by table row.
#pragma once

#include "cpu/attention.h"

namespace lit_bert::cpu::LIT_ISA {

struct RelativeBuffers {
  Buffer table, table_t, sums, packed_sums;

  RelativeBuffers(Arena& arena, int64_t span, int64_t dim)
      : table(arena.take(span, dim)),
        table_t(arena.take(span ? dim : 0, span)),
        sums(arena.take(span, kQueries)),
        packed_sums(arena.take(span, kQueries)) {}
};

// The table and its transpose, both packed as left operands. With no table, they have no rows.
template <class T>
struct RelativeTable {
  using Engine = typename Best<T>::Engine;
  Floats packed, packed_t;

  RelativeTable(const Tensor& table, const RelativeBuffers& buffers) : packed{}, packed_t{} {
    if (!table.data) return;
    const Matrix<T> source{table.at<T>(), table.shape[0], table.cols(), table.strides[0]};
    packed = pack(across<Engine>(source), buffers.table);
    packed_t = pack_transposed(down<Engine>(source), buffers.table_t);
  }
};

// Applies the table to one block of queries. The matrices are [table rows, queries]. With no table,
// all methods do nothing.
template <class T>
class Relative {
  using Engine = typename Best<T>::Engine;

 public:
  Relative(const RelativeTable<T>& table, const QueryBlock& block, const RelativeBuffers& buffers)
      : table_(table), block_(block), buffers_(buffers), reach_(table.packed.rows / 2) {
    if (table.packed.rows == 0) return;
    // Short sequences and causal masks use only part of the table. The range starts at an even row,
    // because rows are packed in pairs.
    first_ = larger(0, reach_ - block.positions[block.count - 1]) / 2 * 2;
    count_ = smaller(2 * reach_, reach_ + block.end_key() - 1 - block.positions[0]) + 1 - first_;
    sums = buffers.sums.zeroed(count_, block.count);
  }

  Floats sums{};  // The sums that `collect` has accumulated.

  // Multiplies the table by each query's `x`.
  Floats times(Floats x_t, Buffer buffer, Lookahead& next) const {
    const Floats products = buffer.shaped(count_, block_.count);
    if (count_)
      multiply<Engine>(table_.packed.row_block(first_, count_), x_t, products, false, next);
    return products;
  }

  void spread(Floats products, Floats tile, int64_t first_key) const {
    pair_up(tile, products, first_key, [](auto& cell, auto& product) { cell += product; });
  }

  void collect(Floats tile, int64_t first_key) const {
    pair_up(tile, sums, first_key, [](auto& cell, auto& sum) { sum += cell; });
  }

  // Adds the table's rows, weighted by the sums, to each query's `out`.
  void add_weighted_rows(Floats out_t, Lookahead& next) const {
    if (!count_) return;
    multiply<Engine>(key_columns<Engine>(table_.packed_t, first_, count_),
                     packed_if_needed(down<Engine>(sums), buffers_.packed_sums), out_t, true, next);
  }

 private:
  // Calls `add(cell, entry)` for each cell of a tile and its entry in `by_row`. Where all lanes are
  // beyond the reach on the same side, they share a table row and are processed as vectors. The
  // other cells are processed along each diagonal.
  template <class Add>
  void pair_up(Floats tile, Floats by_row, int64_t first_key, Add add) const {
    for (int64_t lane = 0; count_ && lane < block_.count; lane += kLanes) {
      const int64_t end_lane = smaller(lane + kLanes, block_.count);
      const auto key_at = [&](int64_t query, int64_t distance, int64_t low, int64_t high) {
        return larger(low, smaller(high, block_.positions[query] + distance - first_key));
      };
      const auto add_vectors = [&](int64_t key, int64_t end, int64_t row) {
        if (key >= end) return;
        Vec entry = load(by_row[row - first_] + lane);
        for (; key < end; ++key) {
          Vec cell = load(tile[key] + lane);
          add(cell, entry);
          store(tile[key] + lane, cell);
        }
        store(by_row[row - first_] + lane, entry);
      };
      const int64_t near = key_at(lane, 1 - reach_, 0, tile.rows);
      const int64_t far = key_at(end_lane - 1, reach_, near, tile.rows);
      add_vectors(0, near, 0);
      add_vectors(far, tile.rows, 2 * reach_);
      for (int64_t query = lane; query < end_lane; ++query) {
        const int64_t begin = key_at(query, 1 - reach_, near, far);
        const int64_t end = key_at(query, reach_, begin, far);
        const int64_t shift = first_key - block_.positions[query] + reach_ - first_;
        int64_t key = near;
        for (; key < begin; ++key) add(tile[key][query], by_row[0][query]);
#pragma GCC unroll 4
        for (; key < end; ++key) add(tile[key][query], by_row[key + shift][query]);
        for (; key < far; ++key) add(tile[key][query], by_row[count_ - 1][query]);
      }
    }
  }

  const RelativeTable<T>& table_;
  const QueryBlock& block_;
  const RelativeBuffers& buffers_;
  int64_t reach_, first_ = 0, count_ = 0;  // The rows of the table that the block can touch.
};

}  // namespace lit_bert::cpu::LIT_ISA
