// Code that the forward and backward passes of attention share.
//
// A thread handles one head of one sequence. It holds one tile of scores at a time, transposed to
// [keys, queries]. Each vector lane then has one query, so the softmax needs no sum or maximum
// across lanes.
#pragma once

#include "common/mask.h"
#include "cpu/parallel.h"
#include "cpu/product.h"

namespace lit_bert::cpu::LIT_ISA {

constexpr int64_t kQueries = 64;
constexpr int64_t kKeys = 96;
constexpr int64_t kLongestRun = 12, kTasksPerThread = 4;

// Keys may be packed in pairs, so a range of them starts at an even position.
constexpr int64_t first_of_pair(int64_t key) { return key / 2 * 2; }

// Each head is cut into `count` parts, with up to `queries` queries in each.
struct Parts {
  int64_t count, queries;
};

// One head of one sequence, with all of its queries or a part of them.
struct Head {
  int64_t sequence, number;
  int64_t first_token, length;
  int64_t first_query, queries;
  int64_t first_key = 0, keys = 0;  // No query sees the others, such as the unused end of a cache.
  Mask mask;

  Head(const Attention& args, int64_t row, int64_t head) : sequence(row), number(head) {
    first_token = *args.cu_seqlens.at<int32_t>(row);
    length = *args.cu_seqlens.at<int32_t>(row + 1) - first_token;
    first_query = queries_before(args, first_token);
    queries = queries_before(args, first_token + length) - first_query;
    mask = {args.prefix.data ? *args.prefix.at<int32_t>(row) : static_cast<int32_t>(length),
            args.window};
  }

  // Returns the head with only `count` queries from `first`, and the keys that those see.
  Head part(const Attention& args, int64_t first, int64_t count) const {
    Head part = *this;
    part.first_query += smaller(first, queries);
    part.queries = larger(0, smaller(count, queries - first));
    part.first_key = part.keys = 0;
    if (part.queries == 0) return part;
    part.first_key = first_of_pair(mask.first_key(part.position(args, 0)));
    part.keys = mask.end_key(part.position(args, part.queries - 1)) - part.first_key;
    return part;
  }

  int32_t position(const Attention& args, int64_t query) const {
    query += first_query;
    const int64_t token = args.queries.data ? *args.queries.at<int64_t>(query) : query;
    return static_cast<int32_t>(token - first_token);
  }

  template <class T>
  Matrix<T> by_token(const Tensor& x) const {
    return {x.at<T>(first_token, number), length, x.cols(), x.strides[0]};
  }

  template <class T>
  Matrix<T> visible(const Tensor& x) const {
    return by_token<T>(x).row_block(first_key, keys);
  }

  template <class T>
  Matrix<T> by_query(const Tensor& x) const {
    return {x.at<T>(first_query, number), queries, x.cols(), x.strides[0]};
  }

  static int64_t queries_before(const Attention& args, int64_t token) {
    if (!args.queries.data) return token;
    int64_t low = 0, high = args.queries.shape[0];
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      *args.queries.at<int64_t>(middle) < token ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

// Up to kQueries queries of one head. Unused lanes repeat the last query.
struct QueryBlock {
  int64_t first, count;
  int32_t positions[kQueries];
  int32_t first_keys[kQueries], end_keys[kQueries];  // The keys that each query sees.
  uint32_t dropout_keys[kQueries];

  QueryBlock(const Attention& args, const Head& head, int64_t start)
      : first(start), count(smaller(kQueries, head.queries - start)) {
    for (int64_t lane = 0; lane < kQueries; ++lane) {
      positions[lane] = head.position(args, first + smaller(lane, count - 1));
      first_keys[lane] = head.mask.first_key(positions[lane]);
      end_keys[lane] = head.mask.end_key(positions[lane]);
      const int64_t token = head.first_token + positions[lane];
      dropout_keys[lane] = args.dropout.row_key(token * args.q.shape[1] + head.number);
    }
  }

  // The block's tiles cover only these keys.
  int64_t first_key() const { return first_of_pair(first_keys[0]); }
  int64_t end_key() const { return end_keys[count - 1]; }

  // Masks the scores of the keys that a query must not see. The tile starts at `first_key`.
  void mask(Floats scores, int64_t first_key) const {
    for (int64_t lane = 0; lane < count; lane += kLanes) {
      const Ints firsts = read<Ints>(first_keys + lane), ends = read<Ints>(end_keys + lane);
      const auto hide = [&](int64_t row, int64_t end_row) {
        for (; row < end_row; ++row) {
          const auto key = static_cast<int32_t>(first_key + row);
          const Ints hidden = (key < firsts) | (key >= ends);
          store(scores[row] + lane, hidden ? splat(-kInfinity) : load(scores[row] + lane));
        }
      };
      // All the lanes see the keys between these two ranges.
      hide(0, smaller(scores.rows, firsts[kLanes - 1] - first_key));
      hide(larger(0, ends[0] - first_key), scores.rows);
    }
  }

  LIT_INLINE Ints keeps(const Dropout& dropout, int64_t lane, int64_t key) const {
    return dropout.keeps(read<Bits>(dropout_keys + lane), static_cast<uint32_t>(key));
  }
};

// Returns the words of a left operand that hold `count` keys from `first`, which must be even.
template <class Engine>
Floats key_columns(Floats packed, int64_t first, int64_t count) {
  return packed.col_block(first / Engine::kPerWord, divide_up(count, Engine::kPerWord));
}

inline int64_t count_heads(const Attention& args) {
  return (args.cu_seqlens.shape[0] - 1) * args.q.shape[1];
}

inline int64_t longest_sequence(const Attention& args) {
  const int32_t* starts = args.cu_seqlens.at<int32_t>();
  int64_t longest = 0;
  for (int64_t row = 1; row < args.cu_seqlens.shape[0]; ++row) {
    longest = larger(longest, starts[row] - starts[row - 1]);
  }
  return longest;
}

// Calls `body(head, following, arena)` for every part of every head. A thread handles a few
// consecutive heads. `following` is the thread's next head, or null.
template <class Body>
void for_each_head(const Attention& args, Parts parts, int64_t floats, Body body) {
  const int64_t heads = count_heads(args) * parts.count;
  const int64_t run = larger(1, smaller(kLongestRun, heads / (kTasksPerThread * thread_count())));
  const auto head_at = [&](int64_t index) {
    const int64_t slice = index / args.q.shape[1];
    return Head(args, slice / parts.count, index % args.q.shape[1])
        .part(args, slice % parts.count * parts.queries, parts.queries);
  };
  parallel_for(divide_up(heads, run), floats, [&](int64_t task, float* scratch) {
    const int64_t end = smaller(heads, (task + 1) * run);
    for (int64_t index = task * run; index < end; ++index) {
      const Head head = head_at(index), following = head_at(smaller(index + 1, end - 1));
      if (head.length) body(head, index + 1 < end ? &following : nullptr, Arena{scratch});
    }
  });
}

// Like `for_each_head` for whole heads, but a thread handles one head of every `groups`-th
// sequence.
template <class Body>
void for_each_head_by_group(const Attention& args, int64_t groups, int64_t floats, Body body) {
  const int64_t heads = args.q.shape[1], rows = args.cu_seqlens.shape[0] - 1;
  parallel_for(groups * heads, floats, [&](int64_t task, float* scratch) {
    for (int64_t row = task / heads; row < rows; row += groups) {
      const bool is_last = row + groups >= rows;
      const Head head(args, row, task % heads);
      const Head following(args, is_last ? row : row + groups, head.number);
      if (head.length) body(head, is_last ? nullptr : &following, Arena{scratch});
    }
  });
}

}  // namespace lit_bert::cpu::LIT_ISA
