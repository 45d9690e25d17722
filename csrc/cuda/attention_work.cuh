// Finds the part of the batch that a block of an attention kernel works on.
//
// The host never reads the lengths, so they are unchecked. This file clamps them: wrong values give
// wrong results, but never an access out of bounds.
#pragma once

#include "common/arguments.h"
#include "common/mask.h"
#include "cuda/fragment.cuh"

namespace lit_bert::cuda {

LIT_DEVICE int clamp(int x, int low, int high) { return min(max(x, low), high); }

// Returns the first index below `count` for which `reached` is true, or else `count`.
template <class Predicate>
LIT_DEVICE int search(int count, Predicate reached) {
  int low = 0, high = count;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    reached(middle) ? high = middle : low = middle + 1;
  }
  return low;
}

LIT_DEVICE int tokens_before(const Attention& args, int row) {
  return clamp(*args.cu_seqlens.at<int32_t>(row), 0, static_cast<int>(args.k.shape[0]));
}

LIT_DEVICE int queries_before(const Attention& args, int token) {
  if (!args.queries.data) return token;
  return search(static_cast<int>(args.q.shape[0]),
                [&](int query) { return *args.queries.at<int64_t>(query) >= token; });
}

// A block owns consecutive queries, or consecutive keys, of one head of one sequence.
enum class Owning { kQueries, kKeys };

// The blocks of sequence r start at index `(items before r) / run + r`. This works for any lengths,
// and leaves at most one idle block for each sequence.
inline int64_t count_blocks(const Attention& args, Owning owning, int run) {
  const int64_t owned = (owning == Owning::kQueries ? args.q : args.k).shape[0];
  const int64_t rows = args.cu_seqlens.shape[0] - 1;
  return owned && rows ? owned / run + rows : 0;
}

struct Work {
  int first_token, length, prefix;  // These describe the sequence.
  int first_query, queries;
  int first, count;  // The block's range, counted from the sequence's start. It may be empty.

  LIT_DEVICE Work(const Attention& args, Owning owning, int run) {
    const int block = blockIdx.x, rows = static_cast<int>(args.cu_seqlens.shape[0]) - 1;
    const auto first_block = [&](int row) {
      const int token = tokens_before(args, row);
      return (owning == Owning::kQueries ? queries_before(args, token) : token) / run + row;
    };
    const int row = search(rows - 1, [&](int r) { return first_block(r + 1) > block; });
    first_token = tokens_before(args, row);
    length = max(0, tokens_before(args, row + 1) - first_token);
    prefix = args.prefix.data ? clamp(*args.prefix.at<int32_t>(row), 0, length) : length;
    first_query = queries_before(args, first_token);
    queries = max(0, queries_before(args, first_token + length) - first_query);

    const bool by_query = owning == Owning::kQueries;
    const int number = block - row - (by_query ? first_query : first_token) / run;
    const int owned = by_query ? queries : length;
    const bool busy = number >= 0 && number <= owned / run;
    first = busy ? number * run : 0;
    count = busy ? min(run, owned - first) : 0;
  }

  LIT_DEVICE bool warp_is_idle() const { return warp() * kWarpRows >= count; }

  LIT_DEVICE int position(const Attention& args, int query) const {
    if (!args.queries.data) return query;
    const auto token = static_cast<int>(*args.queries.at<int64_t>(first_query + query));
    return clamp(token, first_token, first_token + length - 1) - first_token;
  }

  LIT_DEVICE Mask mask(const Attention& args) const { return {prefix, args.window}; }

  // Returns how many of the sequence's queries come before a position.
  LIT_DEVICE int queries_below(const Attention& args, int position) const {
    return clamp(queries_before(args, first_token + min(position, length)) - first_query, 0,
                 queries);
  }

  template <class T>
  LIT_DEVICE T* of_query(const Tensor& x, int query) const {
    return x.at<T>(first_query + query, blockIdx.y);
  }

  template <class T>
  LIT_DEVICE Matrix<T> by_query(const Tensor& x, int rows) const {
    return {of_query<T>(x, 0), rows, static_cast<int>(x.shape[2]), x.strides[0]};
  }

  template <class T>
  LIT_DEVICE Matrix<T> by_query(const Tensor& x) const {
    return by_query<T>(x, queries);
  }

  template <class T>
  LIT_DEVICE Matrix<T> by_token(const Tensor& x, int tokens) const {
    return {x.at<T>(first_token, blockIdx.y), tokens, static_cast<int>(x.shape[2]), x.strides[0]};
  }
};

// One of a thread's two rows, in a block that owns queries. An unused row repeats the last query.
struct Query {
  bool real;
  int number, position, end_key;
  uint32_t dropout_key;

  LIT_DEVICE Query(const Attention& args, const Work& work, int row)
      : real(row < work.count),
        number(work.first + min(row, work.count - 1)),
        position(work.position(args, number)),
        end_key(work.mask(args).end_key(position)),
        dropout_key(
            args.dropout.row_key((work.first_token + position) * args.q.shape[1] + blockIdx.y)) {}

  // Unlike the end, this is computed at each use, which saves a register.
  LIT_DEVICE int first_key(const Attention& args, const Work& work) const {
    return work.mask(args).first_key(position);
  }

  LIT_DEVICE bool sees(const Attention& args, const Work& work, int key) const {
    return key >= first_key(args, work) && key < end_key;
  }
};

// Masks the scores of the keys that a thread's queries must not see. The tile starts at `first`.
template <int kCols>
LIT_DEVICE void hide_keys(const Attention& args, const Work& work, const Query (&queries)[2],
                          Fragment<kCols>& scores, int first) {
  if (first >= queries[1].first_key(args, work) && first + kCols <= queries[0].end_key) return;
  scores.for_each([&](float& x, Element at) {
    if (!queries[at.half].sees(args, work, first + at.col())) x = -kInfinity;
  });
}

}  // namespace lit_bert::cuda
