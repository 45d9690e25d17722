// Tables whose row, or bucket, depends on the distance from a query to a key.
//
// The kernels never look up a row for each pair. They multiply the table by a block of queries or
// keys once, and `spread` adds the products to the scores. `collect` does the reverse: it sums a
// tile by bucket.
#pragma once

#include "cpu/attention.h"

namespace lit_bert::cpu::LIT_ISA {

// Consecutive buckets. The first is even, because a table's rows may be packed in pairs.
struct BucketRange {
  int64_t first = 0, count = 0;
};

// The bucket of each distance, which is a key's position minus a query's.
struct Buckets {
  const int32_t* numbers;  // From -reach to reach. If null, each distance has its own bucket.
  int64_t reach;

  LIT_INLINE int64_t of(int64_t distance) const { return at(index_of(distance)); }

  // The buckets that the queries at `first_query` to `last_query` have with some keys.
  BucketRange between(int64_t first_query, int64_t last_query, int64_t key, int64_t end_key) const {
    const int64_t first = index_of(key - last_query), last = index_of(end_key - 1 - first_query);
    int64_t lowest = first, highest = last;
    if (numbers) {
      int32_t low = numbers[first], high = low;
      for (int64_t index = first; index <= last; ++index) {
        low = numbers[index] < low ? numbers[index] : low;
        high = numbers[index] > high ? numbers[index] : high;
      }
      lowest = low, highest = high;
    }
    return {first_of_pair(lowest), highest + 1 - first_of_pair(lowest)};
  }

  BucketRange between(const Attention& args, const Head& head, int64_t key, int64_t end_key) const {
    return between(head.position(args, 0), head.position(args, head.queries - 1), key, end_key);
  }

  BucketRange of(const Attention& args, const Head& head) const {
    return between(args, head, head.first_key, head.first_key + head.keys);
  }

  BucketRange of(const QueryBlock& block) const {
    return between(block.positions[0], block.positions[block.count - 1], block.first_key(),
                   block.end_key());
  }

 private:
  LIT_INLINE int64_t index_of(int64_t distance) const {
    return larger(-reach, smaller(reach, distance)) + reach;
  }
  LIT_INLINE int64_t at(int64_t index) const { return numbers ? numbers[index] : index; }
};

// A matrix with a row for each bucket of a range. Its columns are the lanes of a block of queries,
// or the positions of the keys from `first_column`.
struct ByBucket {
  Floats values{};
  int64_t first_bucket = 0, first_column = 0;

  static ByBucket of(Buffer buffer, BucketRange range, int64_t cols) {
    return {buffer.shaped(range.count, cols), range.first};
  }
  static ByBucket zeros(Buffer buffer, BucketRange range, int64_t cols) {
    return {buffer.zeroed(range.count, cols), range.first};
  }

  LIT_INLINE float* at(int64_t bucket, int64_t column) const {
    return values[bucket - first_bucket] + (column - first_column);
  }
  ByBucket block(BucketRange range, int64_t column, int64_t cols) const {
    return {{at(range.first, column), range.count, cols, values.stride}, range.first, column};
  }
  BucketRange range() const { return {first_bucket, values.rows}; }
};

struct TableBuffers {
  Buffer rows, rows_t, packed_sums;

  TableBuffers(Arena& arena, int64_t buckets, int64_t dim)
      : rows(arena.take(buckets, dim)),
        rows_t(arena.take(buckets ? dim : 0, buckets)),
        packed_sums(arena.take(buckets, kQueries)) {}
};

// The rows of a table that one head can touch, and their transpose, packed as left operands.
template <class T>
class Table {
  using Engine = typename Best<T>::Engine;

 public:
  Table() = default;

  Table(Matrix<T> table, BucketRange range, const TableBuffers& buffers)
      : rows_(pack(across<Engine>(table.row_block(range.first, range.count)), buffers.rows)),
        rows_t_(pack_transposed(down<Engine>(table.row_block(range.first, range.count)),
                                buffers.rows_t)),
        packed_sums_(buffers.packed_sums),
        first_(range.first) {}

  explicit operator bool() const { return rows_.data; }

  // Multiplies the rows by each column of `x_t`.
  void times(Floats x_t, ByBucket products, Lookahead& next) const {
    multiply<Engine>(rows_.row_block(products.first_bucket - first_, products.values.rows), x_t,
                     products.values, false, next);
  }

  // Weights the rows by each column of `sums`, and writes or adds their total to that of `out_t`.
  void weigh(ByBucket sums, Floats out_t, bool accumulate, Lookahead& next) const {
    multiply<Engine>(key_columns<Engine>(rows_t_, sums.first_bucket - first_, sums.values.rows),
                     packed_if_needed(down<Engine>(sums.values), packed_sums_), out_t, accumulate,
                     next);
  }

 private:
  Floats rows_{}, rows_t_{};
  Buffer packed_sums_{};
  int64_t first_ = 0;
};

// One vector of a tile's queries, with all of the tile's keys.
//
// If the queries are consecutive, the cells of a diagonal share a bucket, and their entries by
// query and by key are consecutive too. So the strip is sheared, to make each diagonal a vector.
// `by_key` is optional. Its rows need a margin of kLanes on each side, for the diagonals' ends.
class Strip {
 public:
  Strip(Floats tile, int64_t first_key, const QueryBlock& block, int64_t lane)
      : cells_(tile.col_block(lane, kLanes)),
        positions_(block.positions + lane),
        first_key_(first_key),
        lane_(lane) {}

  // Adds to each cell its bucket's entries for its query and for its key.
  void spread(const Buckets buckets, const ByBucket by_query, const ByBucket by_key) const {
    const Floats cells = cells_;  // Without a copy, the compiler assumes that stores may alias.
    if (!by_key.values.data && is_out_of_reach(buckets)) {
      const Vec entry = load(by_query.at(buckets.of(distance(0, 0)), lane_));
      for (int64_t key = 0; key < cells.rows; ++key) add_to(cells[key], entry, Whole{});
    } else if (is_consecutive()) {
      Vec lines[kKeys + kSpill];
      const int64_t key = first_key_ - kSpill, nearest = key - positions_[0], lane = lane_;
      for (int64_t line = 0; line < cells.rows + kSpill; ++line) {
        const int64_t bucket = buckets.of(nearest + line);
        lines[line] = load(by_query.at(bucket, lane));
        if (by_key.values.data) lines[line] += load(by_key.at(bucket, key + line));
      }
      shear(lines, cells.rows, kSpill - lane_numbers());
      for (int64_t row = 0; row < cells.rows; ++row) add_to(cells[row], lines[row], Whole{});
    } else {
      for_each_cell(buckets, [&](float& cell, int64_t bucket, int64_t lane, int64_t key) {
        cell += *by_query.at(bucket, lane) + (by_key.values.data ? *by_key.at(bucket, key) : 0);
      });
    }
  }

  // Adds each cell to its bucket's entries for its query and for its key.
  void collect(const Buckets buckets, const ByBucket by_query, const ByBucket by_key) const {
    const Floats cells = cells_;
    if (!by_key.values.data && is_out_of_reach(buckets)) {
      float* entry = by_query.at(buckets.of(distance(0, 0)), lane_);
      Vec sum = load(entry);
      for (int64_t key = 0; key < cells.rows; ++key) sum += load(cells[key]);
      store(entry, sum);
    } else if (is_consecutive()) {
      Vec lines[kKeys + 2 * kSpill];
      const int64_t count = cells.rows + kSpill;
      for (int64_t line = 0; line < kSpill; ++line) lines[line] = lines[count + line] = Vec{};
      for (int64_t row = 0; row < cells.rows; ++row) lines[kSpill + row] = load(cells[row]);
      shear(lines, count, lane_numbers());
      const int64_t key = first_key_ - kSpill, nearest = key - positions_[0], lane = lane_;
      for (int64_t line = 0; line < count; ++line) {
        add_to(by_query.at(buckets.of(nearest + line), lane), lines[line], Whole{});
      }
      // Neighbouring lines may overlap in one bucket, and a load stalls on a store that it
      // overlaps.
      for (int64_t start = 0; by_key.values.data && start < kLanes; ++start) {
        for (int64_t line = start; line < count; line += kLanes) {
          add_to(by_key.at(buckets.of(nearest + line), key + line), lines[line], Whole{});
        }
      }
    } else {
      for_each_cell(buckets, [&](float cell, int64_t bucket, int64_t lane, int64_t key) {
        *by_query.at(bucket, lane) += cell;
        if (by_key.values.data) *by_key.at(bucket, key) += cell;
      });
    }
  }

 private:
  static constexpr int kSpill = kLanes - 1;  // A strip has this many more diagonals than keys.

  int64_t distance(int64_t key, int64_t query) const {
    return first_key_ + key - positions_[query];
  }

  bool is_consecutive() const {
    return cells_.cols == kLanes && positions_[kSpill] - positions_[0] == kSpill;
  }

  bool is_out_of_reach(Buckets buckets) const {
    return distance(cells_.rows - 1, 0) <= -buckets.reach ||
           distance(0, cells_.cols - 1) >= buckets.reach;
  }

  template <class Body>
  LIT_INLINE void for_each_cell(Buckets buckets, Body body) const {
    for (int64_t key = 0; key < cells_.rows; ++key) {
      for (int64_t query = 0; query < cells_.cols; ++query) {
        body(cells_[key][query], buckets.of(distance(key, query)), lane_ + query, first_key_ + key);
      }
    }
  }

  // Gives each lane of the first `count` lines its value from `shifts[lane]` lines further on.
  static LIT_INLINE void shear(Vec* lines, int64_t count, Ints shifts) {
#pragma GCC unroll 4
    for (int step = kLanes / 2; step > 0; step /= 2) {
      const Ints moves = (shifts & step) != 0;
#pragma GCC unroll 4
      for (int64_t line = 0; line < count + step - 1; ++line) {
        lines[line] = moves ? lines[line + step] : lines[line];
      }
    }
  }

  Floats cells_;
  const int32_t* positions_;
  int64_t first_key_, lane_;
};

// A tile of [keys, queries], seen by bucket.
struct BucketedTile {
  Buckets buckets;
  const QueryBlock& block;
  Floats cells;
  int64_t first_key;

  void spread(ByBucket by_query, ByBucket by_key = {}) const {
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      Strip(cells, first_key, block, lane).spread(buckets, by_query, by_key);
    }
  }

  void collect(ByBucket by_query, ByBucket by_key = {}) const {
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      Strip(cells, first_key, block, lane).collect(buckets, by_query, by_key);
    }
  }
};

}  // namespace lit_bert::cpu::LIT_ISA
