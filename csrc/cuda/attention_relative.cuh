// NEZHA's relative positions, for a block that owns queries.
//
// The table is streamed past the queries as if it were keys, and the products go to the scratch,
// one for each query and distance. Tiles of scores look theirs up there, and leave their weights
// there by distance. At the end the table is streamed past those weights as if it were values.
#pragma once

#include "cuda/attention_plan.cuh"

namespace lit_bert::cuda {

// A query's scratch has the first of these in the forward pass, and all three in the backward.
enum Plane { kScorePlane, kGradProbPlane, kGradScorePlane, kPlanes };

LIT_DEVICE int table_rows(const Attention& args) {
  return static_cast<int>(args.relative.shape[0]);
}

LIT_DEVICE int table_row(const Attention& args, int position, int key) {
  const int reach = table_rows(args) / 2;
  return key - clamp(position, key - reach, key + reach) + reach;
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

  // Fills a plane with the products of the block's rows and the table's.
  LIT_DEVICE void project(const Tile<T, P::kOwn, P::kDim>& own, Plane plane) const {
    stream_table([&](const auto& table, int first) {
      dot_rows(own, table).for_each([&](float product, Element at) {
        const int row = first + at.col();
        if (queries_[at.half].real && row < table_rows(args_)) values(plane, at)[row] = product;
      });
    });
  }

  LIT_DEVICE void add_to(Scores& tile, int first_key, Plane plane) const {
    tile.for_each([&](float& x, Element at) {
      if (queries_[at.half].real) x += values(plane, at)[row_for(at, first_key)];
    });
  }

  // An inner row of the table belongs to one key of each query, so a plain store will do.
  LIT_DEVICE void keep_inner(Scores& tile, int first_key, Plane plane) const {
    tile.for_each([&](float x, Element at) {
      const int row = row_for(at, first_key);
      if (queries_[at.half].real && is_inner(row)) values(plane, at)[row] = x;
    });
  }

  // The two end rows belong to all the keys beyond them, whose weights add up in registers.
  LIT_DEVICE void sum_ends(Scores& weights, int first_key) {
    weights.for_each([&](float weight, Element at) {
      const int row = row_for(at, first_key);
      ends_[at.half][0] += row == 0 ? weight : 0;
      ends_[at.half][1] += row == table_rows(args_) - 1 ? weight : 0;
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
    stream_table([&](const auto& table, int first) {
      Scores weights;
      weights.for_each([&](float& weight, Element at) {
        const Query& query = queries_[at.half];
        const int row = first + at.col(), key = query.position + row - table_rows(args_) / 2;
        if (row == 0) weight = ends_[at.half][0];
        if (row == table_rows(args_) - 1) weight = ends_[at.half][1];
        if (query.real && is_inner(row) && key >= 0 && key < query.limit) {
          weight = weigh(values(plane, at)[row], at.half, key);
        }
      });
      add_product(out, weights, table);
    });
  }

 private:
  LIT_DEVICE float* values(Plane plane, Element at) const {
    return plane_of(args_, work_, queries_[at.half].number, plane);
  }

  LIT_DEVICE int row_for(Element at, int first_key) const {
    return table_row(args_, queries_[at.half].position, first_key + at.col());
  }

  LIT_DEVICE bool is_inner(int row) const { return row > 0 && row < table_rows(args_) - 1; }

  // Its closing barrier also orders what the threads have written to the scratch.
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
  float ends_[2][2] = {};  // For each of the thread's rows: before, and after.
};

}  // namespace lit_bert::cuda
