// NEZHA's relative positions, for a block that owns queries.
//
// First the queries are multiplied by the table, as if it were keys. The results go to scratch
// memory, one for each query and distance. Each tile of scores reads its values from there, and
// writes its weights back by distance. Finally those weights are multiplied by the table, as if it
// were values.
#pragma once

#include "cuda/attention_plan.cuh"

namespace lit_bert::cuda {

// A query's scratch memory has the first plane in the forward pass, and all three in the backward.
enum Plane { kScorePlane, kGradProbPlane, kGradScorePlane, kPlanes };

LIT_DEVICE int table_rows(const Attention& args) {
  return static_cast<int>(args.relative.shape[0]);
}

LIT_DEVICE float* plane_of(const Attention& args, const Work& work, int query, Plane plane) {
  return work.of_query<float>(args.scratch, query) + kNoteFloats + plane * table_rows(args);
}

template <class P>
class Relative {
 public:
  using T = typename P::T;
  using Scores = Fragment<P::kStreamed>;

  LIT_DEVICE Relative(const Attention& args, const Work& work, const Query (&queries)[2])
      : args_(args), work_(work), queries_(queries) {}

  LIT_DEVICE explicit operator bool() const { return args_.relative.data != nullptr; }

  // Fills a plane with the dot products of the block's rows and the table's rows.
  LIT_DEVICE void project(const Tile<T, P::kOwn, P::kDim>& own, Plane plane) const {
    const Rows rows = rows_of(plane);
    stream_table([&](const auto& table, int first) {
      dot_rows(own, table).for_each([&](float product, Element at) {
        const int row = first + at.col();
        if (queries_[at.half].real && row < table_rows(args_)) rows[at.half][row] = product;
      });
    });
  }

  // Unused rows read the values of the query that they repeat. Their results are discarded.
  LIT_DEVICE void add_to(Scores& tile, int first_key, Plane plane) const {
    const Rows rows = rows_of(plane);
    if (const int end = end_row(first_key); end >= 0) {
      const float values[2] = {rows[0][end], rows[1][end]};
      return tile.for_each([&](float& x, Element at) { x += values[at.half]; });
    }
    tile.for_each([&](float& x, Element at) {
      x += rows[at.half][clamp(unclamped_row(at, first_key), 0, table_rows(args_) - 1)];
    });
  }

  // An inner row of the table belongs to only one key of each query, so a plain store is enough.
  LIT_DEVICE void keep_inner(Scores& tile, int first_key, Plane plane) const {
    if (end_row(first_key) >= 0) return;
    const Rows rows = rows_of(plane);
    tile.for_each([&](float x, Element at) {
      const int row = unclamped_row(at, first_key);
      if (queries_[at.half].real & is_inner(row)) rows[at.half][row] = x;
    });
  }

  // Each end row belongs to all keys beyond the reach. Their weights are summed in registers.
  LIT_DEVICE void sum_ends(Scores& weights, int first_key) {
    weights.for_each([&](float weight, Element at) {
      const int row = unclamped_row(at, first_key);
      if (row <= 0) ends_[at.half][0] += weight;
      if (row >= table_rows(args_) - 1) ends_[at.half][1] += weight;
    });
  }

  LIT_DEVICE void scale_ends(int half, float factor) {
    ends_[half][0] *= factor, ends_[half][1] *= factor;
  }

  // Adds the table's rows to `out`. `weigh(kept, half, key)` gives an inner row's weight.
  template <class Weigh>
  LIT_DEVICE void add_table(Fragment<P::kDim>& out, Plane plane, Weigh weigh) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ends_[i / 2][i % 2] = reduce_lanes<kQuad>(ends_[i / 2][i % 2], Sum{});
    const Rows rows = rows_of(plane);
    stream_table([&](const auto& table, int first) {
      Scores weights;
      weights.for_each([&](float& weight, Element at) {
        const Query& query = queries_[at.half];
        const int row = first + at.col(), key = query.position + row - table_rows(args_) / 2;
        if (row == 0) weight = ends_[at.half][0];
        if (row == table_rows(args_) - 1) weight = ends_[at.half][1];
        if (query.real && is_inner(row) && query.sees(args_, work_, key)) {
          weight = weigh(rows[at.half][row], at.half, key);
        }
      });
      add_product(out, weights, table);
    });
  }

 private:
  struct Rows {
    float* of_half[2];
    LIT_DEVICE float* operator[](int half) const { return of_half[half]; }
  };

  LIT_DEVICE Rows rows_of(Plane plane) const {
    return {{plane_of(args_, work_, queries_[0].number, plane),
             plane_of(args_, work_, queries_[1].number, plane)}};
  }

  LIT_DEVICE int unclamped_row(Element at, int first_key) const {
    return first_key + at.col() - queries_[at.half].position + table_rows(args_) / 2;
  }

  // If the thread's whole part of the tile is beyond the reach, returns its table row. Otherwise
  // returns -1.
  LIT_DEVICE int end_row(int first_key) const {
    const int reach = table_rows(args_) / 2;
    if (first_key + P::kStreamed - 1 + reach <= queries_[0].position) return 0;
    return first_key - reach >= queries_[1].position ? 2 * reach : -1;
  }

  LIT_DEVICE bool is_inner(int row) const { return (row > 0) & (row < table_rows(args_) - 1); }

  // The barrier at the end of this function also orders the threads' writes to scratch memory.
  template <class Use>
  LIT_DEVICE void stream_table(Use use) const {
    const Tensor& table = args_.relative;
    const Matrix<T> rows{table.at<T>(), table_rows(args_), static_cast<int>(table.shape[1]),
                         table.strides[0]};
    stream_tiles(
        shared_memory<typename P::Shared>().stages, 0, rows.rows,
        [&](auto& stage, int first) { fetch<P::kThreads>(stage.tiles[0], rows, first); },
        [&](const auto& stage, int first) {
          if (!work_.warp_is_idle()) use(stage.tiles[0], first);
        });
  }

  const Attention& args_;
  const Work& work_;
  const Query (&queries_)[2];
  float ends_[2][2] = {};  // For each of the thread's rows: the weights of the two end rows.
};

}  // namespace lit_bert::cuda
