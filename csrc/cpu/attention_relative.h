// NEZHA's relative positions. For query i, row clamp(j - i, -reach, reach) + reach of a table is
// added to key j and to value j.
#pragma once

#include "cpu/attention_buckets.h"

namespace lit_bert::cpu::LIT_ISA {

struct RelativeBuffers {
  TableBuffers table;
  Buffer sums;

  RelativeBuffers(Arena& arena, int64_t span, int64_t dim)
      : table(arena, span, dim), sums(arena.take(span, kQueries)) {}
};

// Applies the table to one head, a block of queries at a time. With no table, it does nothing.
template <class T>
class Relative {
 public:
  Relative(const Attention& args, const Head& head, const RelativeBuffers& buffers)
      : buckets_{nullptr, args.relative.shape[0] / 2}, buffers_(buffers) {
    const Tensor& table = args.relative;
    if (!table.data) return;
    table_ = {{table.at<T>(), table.shape[0], table.cols(), table.strides[0]},
              buckets_.of(args, head),
              buffers.table};
  }

  ByBucket sums;  // The sums that `collect` has accumulated for the block.

  void start(const QueryBlock& block) {
    block_ = &block;
    if (table_) sums = ByBucket::zeros(buffers_.sums, buckets_.of(block), block.count);
  }

  // Multiplies the table by each query's `x`.
  ByBucket times(Floats x_t, Buffer buffer, Lookahead& next) const {
    const ByBucket products = ByBucket::of(buffer, sums.range(), block_->count);
    if (table_) table_.times(x_t, products, next);
    return products;
  }

  void spread(ByBucket products, Floats tile, int64_t first_key) const {
    if (table_) BucketedTile{buckets_, *block_, tile, first_key}.spread(products);
  }

  void collect(Floats tile, int64_t first_key) const {
    if (table_) BucketedTile{buckets_, *block_, tile, first_key}.collect(sums);
  }

  // Adds the table's rows, weighted by the sums, to each query's `out`.
  void add_weighted_rows(Floats out_t, Lookahead& next) const {
    if (table_) table_.weigh(sums, out_t, true, next);
  }

 private:
  Buckets buckets_;
  const RelativeBuffers& buffers_;
  Table<T> table_;
  const QueryBlock* block_ = nullptr;
};

}  // namespace lit_bert::cpu::LIT_ISA
