// The negative log-likelihood of a CRF, and its gradient, by the forward-backward algorithm.
//
// A step takes, for each tag, the logsumexp over the tags before it. Here that is the logarithm of
// a matrix multiplication of exponentials, which are scaled to at most 1. A sum that comes out tiny
// may have lost its terms to underflow, so that tag's step is done again from the logarithms.
#pragma once

#include "common/crf.h"
#include "cpu/matmul.h"

namespace lit_bert::cpu::LIT_ISA {

// exp() gives 0 below 2^-100, which is far too little to change a sum of this size.
constexpr float kSmallestSum = 0x1p-64f;
constexpr float kNegligible = 0x1p-100f;

// Returns the largest of `value(col, count)`, or 0 if all are -inf, so that it can be subtracted.
template <class Value>
float peak_of(int64_t size, Value value) {
  Vec peaks = splat(-kInfinity);
  for_each_vector(size, [&](int64_t col, auto count) {
    peaks = max(fill_tail(value(col, count), count, -kInfinity), peaks);
  });
  const float peak = max_lanes(peaks);
  return peak == -kInfinity ? 0 : peak;
}

inline float peak_of(const float* x, int64_t size) {
  return peak_of(size, [&](int64_t col, auto count) { return load(x + col, count); });
}

// The softmax of the sum of two rows.
struct SoftmaxOfSum {
  const float *a, *b;
  int64_t size;
  float peak, total;

  SoftmaxOfSum(const float* first, const float* second, int64_t cols)
      : a(first), b(second), size(cols) {
    peak = peak_of(size, [&](int64_t col, auto count) { return logits(col, count); });
    Vec sum{};
    for_each_vector(size, [&](int64_t col, auto count) { sum += exp(logits(col, count) - peak); });
    total = sum_lanes(sum);
  }

  float logsumexp() const { return peak + __builtin_logf(total); }

  void add_scaled(float* target, float scale) const {
    for_each_vector(size, [&](int64_t col, auto count) {
      add_to(target + col, exp(logits(col, count) - peak) * (scale / total), count);
    });
  }

 private:
  template <class Count>
  LIT_INLINE Vec logits(int64_t col, Count count) const {
    return fill_tail(load(a + col, count) + load(b + col, count), count, -kInfinity);
  }
};

// exp(transition - shift), where the shift is the best transition into the same tag.
struct TransitionFactors {
  float* shifts;
  Buffer by_source, by_target;  // [from, to] and [to, from]
  Buffer inputs, products;      // kTileRows rows for each thread

  TransitionFactors(Arena& arena, int64_t tags)
      : shifts(arena.take(1, tags).data),
        by_source(arena.take(tags, tags)),
        by_target(arena.take(tags, tags)),
        inputs(arena.take(thread_count() * kTileRows, tags)),
        products(arena.take(thread_count() * kTileRows, tags)) {}
};

class ForwardBackward {
 public:
  ForwardBackward(const Crf& crf, const CrfLoss& args, Arena& arena)
      : crf_(crf), args_(args), tags_(crf.emissions.cols()), factors_(arena, tags_) {
    for (int64_t tag = 0; tag < tags_; ++tag) factors_.shifts[tag] = peak_of(into(tag), tags_);
    parallel_rows(tags_, [&](int64_t tag) {
      const float* from = crf_.transitions.at<float>(tag);
      float* by_source = factors_.by_source.shaped(tags_, tags_)[tag];
      float* by_target = factors_.by_target.shaped(tags_, tags_)[tag];
      for_each_vector(tags_, [&](int64_t col, auto count) {
        const Vec leaving = load(from + col, count) - load(factors_.shifts + col, count);
        const Vec entering = load(into(tag) + col, count) - factors_.shifts[tag];
        store(by_source + col, exp(fill_tail(leaving, count, -kInfinity)));
        store(by_target + col, exp(fill_tail(entering, count, -kInfinity)));
      });
    });
  }

  // Up to kTileRows sequences advance together, so that a step reads the factors once for all.
  // A sequence's results do not depend on its group.
  void run_group(int64_t begin, int64_t end) const {
    double losses[kTileRows] = {};
    int64_t longest = 0;
    for (int64_t row = begin; row < end; ++row) longest = larger(longest, chain(row).length());
    const auto each_token = [&](int64_t step, auto body) {
      for (int64_t row = begin; row < end; ++row) {
        if (step < chain(row).length()) body(row, chain(row).first + step);
      }
    };
    // Calls `input(token)` for each sequence's row, and then `output(token, row x matrix)`.
    const auto multiply_rows = [&](int64_t step, Buffer matrix, auto input, auto output) {
      const Floats inputs = own_rows(factors_.inputs), products = own_rows(factors_.products);
      int64_t rows = 0;
      each_token(step, [&](int64_t, int64_t token) { copy_row(input(token), inputs[rows++]); });
      Lookahead nothing;
      multiply<FloatEngine>(inputs.row_block(0, rows), matrix.shaped(tags_, tags_),
                            products.row_block(0, rows), false, nothing);
      rows = 0;
      each_token(step, [&](int64_t, int64_t token) { output(token, products[rows++]); });
    };

    for (int64_t step = 0; step < longest; ++step) {
      if (step > 0) {
        multiply_rows(
            step, factors_.by_source, [&](int64_t token) { return weights(token - 1); },
            [&](int64_t token, const float* found) { copy_row(found, sums(token)); });
      }
      each_token(step, [&](int64_t row, int64_t token) {
        losses[row - begin] += advance(chain(row), token);
      });
    }
    for (int64_t row = begin; row < end; ++row) {
      *args_.losses.at<float>(row) = static_cast<float>(losses[row - begin]);
    }
    if (!args_.differentiate) return;

    for (int64_t step = longest - 1; step >= 0; --step) {
      each_token(step, [&](int64_t row, int64_t token) { find_ratios(chain(row), token); });
      if (step == 0) break;
      multiply_rows(
          step, factors_.by_target, [&](int64_t token) { return ratios(token); },
          [&](int64_t token, const float* found) { retreat(token, found); });
    }
  }

  // Turns the marginals into gradients, which are the expected counts minus the given ones.
  // It reuses the memory of the factors.
  void write_gradients() const {
    count_expected_transitions();
    for (int64_t row = 0; row < chain_count(crf_); ++row) {
      const Chain own = chain(row);
      const int64_t* given = args_.tags.at<int64_t>();
      for (int64_t token = own.first; token < own.end; ++token) {
        marginals(token)[given[token]] -= 1;
        if (token > own.first) *args_.grad_incoming.at<float>(given[token], given[token - 1]) -= 1;
      }
      if (own.length() == 0) continue;
      copy_row(marginals(own.first), args_.grad_edges.at<float>(row, 0));
      copy_row(marginals(own.last()), args_.grad_edges.at<float>(row, 1));
    }
  }

 private:
  Chain chain(int64_t row) const { return {crf_, row}; }
  const float* into(int64_t tag) const { return args_.incoming.at<float>(tag); }

  // The log of the summed weight of all paths that end in each tag, less the largest of these.
  float* scores(int64_t token) const { return args_.scratch.at<float>(token, 0); }
  float* weights(int64_t token) const { return args_.scratch.at<float>(token, 1); }  // exp(scores)
  // The previous token's weights times the factors.
  float* sums(int64_t token) const { return args_.scratch.at<float>(token, 2); }
  // Marginals / sums, or 0 where the sum is too small to trust. They overwrite the sums.
  float* ratios(int64_t token) const { return sums(token); }
  float* marginals(int64_t token) const { return args_.grad_emissions.at<float>(token); }

  // The probability of each tag before `token`, given that this one has `tag`.
  SoftmaxOfSum sources(int64_t token, int64_t tag) const {
    return {scores(token - 1), into(tag), tags_};
  }

  bool needs_logarithms(int64_t token, int64_t tag) const {
    return ratios(token)[tag] == 0 && marginals(token)[tag] > 0;
  }

  Floats own_rows(Buffer buffer) const {
    return {buffer.data + thread_number() * kTileRows * buffer.stride, kTileRows, tags_,
            buffer.stride};
  }

  void copy_row(const float* source, float* target) const {
    std::memcpy(target, source, tags_ * sizeof(float));
  }

  // Finds a token's scores and weights from its sums. Returns what the token adds to the loss.
  double advance(Chain own, int64_t token) const {
    const float *emitted = crf_.emissions.at<float>(token), *found = sums(token);
    float* score = scores(token);
    for (int64_t tag = 0; tag < tags_; ++tag) {
      const float arriving = token == own.first ? *crf_.start.at<float>(tag)
                             : found[tag] < kSmallestSum
                                 ? sources(token, tag).logsumexp()
                                 : __builtin_logf(found[tag]) + factors_.shifts[tag];
      score[tag] = arriving + emitted[tag];
    }
    const float peak = peak_of(score, tags_);
    for_each_vector(tags_, [&](int64_t col, auto count) {
      const Vec gap = load(score + col, count) - peak;
      store(score + col, gap, count);
      store(weights(token) + col, exp(gap), count);
    });
    const double loss = peak - given_score(crf_, args_.tags, own, token);
    return token == own.last() ? loss + endings(token).logsumexp() : loss;
  }

  SoftmaxOfSum endings(int64_t token) const { return {scores(token), crf_.end.at<float>(), tags_}; }

  // Normalizes a token's marginals, or rounding errors would add up along a long sequence.
  void find_ratios(Chain own, int64_t token) const {
    float* marginal = marginals(token);
    if (token == own.last()) {
      std::memset(marginal, 0, tags_ * sizeof(float));
      endings(token).add_scaled(marginal, 1);
    }
    Vec total{};
    for_each_vector(tags_, [&](int64_t col, auto count) { total += load(marginal + col, count); });
    const float divisor = sum_lanes(total);
    for_each_vector(tags_, [&](int64_t col, auto count) {
      const Vec exact = load(marginal + col, count) / divisor;
      const Vec kept = exact < kNegligible ? Vec{} : exact;  // Denormal numbers are slow.
      const Vec sum = token == own.first ? Vec{} : load(sums(token) + col, count);
      store(marginal + col, kept, count);
      store(ratios(token) + col, sum < kSmallestSum ? Vec{} : kept / sum, count);
    });
  }

  // Finds the marginals of the token before, from this token's ratios times the factors.
  void retreat(int64_t token, const float* found) const {
    float* before = marginals(token - 1);
    for_each_vector(tags_, [&](int64_t col, auto count) {
      store(before + col, load(weights(token - 1) + col, count) * load(found + col), count);
    });
    for (int64_t tag = 0; tag < tags_; ++tag) {
      if (needs_logarithms(token, tag))
        sources(token, tag).add_scaled(before, marginals(token)[tag]);
    }
  }

  // At a token, a transition has the probability weight(from) x factor(from, to) x ratio(to). So
  // its sum over the tokens is one matrix multiplication, times the factor.
  void count_expected_transitions() const {
    const int64_t pairs = crf_.emissions.shape[0] - 1, stride = args_.scratch.strides[0];
    if (pairs < 1) return;
    const Tensor later{ratios(1), DType::kFloat32, 2, {tags_, pairs}, {1, stride}};
    const Tensor earlier{weights(0), DType::kFloat32, 2, {pairs, tags_}, {stride, 1}};
    matmul({later, earlier, Tensor{}, args_.grad_incoming, false});

    parallel_for(divide_up(tags_, kRowsPerPartial), [&](int64_t block) {
      const int64_t begin = block * kRowsPerPartial, end = smaller(tags_, begin + kRowsPerPartial);
      for (int64_t tag = begin; tag < end; ++tag) {
        float* counts = args_.grad_incoming.at<float>(tag);
        const float shift = peak_of(into(tag), tags_);
        for_each_vector(tags_, [&](int64_t col, auto count) {
          const Vec factor = exp(load(into(tag) + col, count) - shift);
          store(counts + col, load(counts + col, count) * factor, count);
        });
      }
      for (int64_t row = 0; row < chain_count(crf_); ++row) {
        const Chain own = chain(row);
        for (int64_t token = own.first + 1; token < own.end; ++token) {
          for (int64_t tag = begin; tag < end; ++tag) {
            if (!needs_logarithms(token, tag)) continue;
            sources(token, tag)
                .add_scaled(args_.grad_incoming.at<float>(tag), marginals(token)[tag]);
          }
        }
      }
    });
  }

  const Crf& crf_;
  const CrfLoss& args_;
  const int64_t tags_;
  const TransitionFactors factors_;
};

inline void crf_loss(const Crf& crf, const CrfLoss& args) {
  Arena arena{workspace(floats_for<TransitionFactors>(crf.emissions.cols()))};
  const ForwardBackward passes(crf, args, arena);
  const int64_t rows = chain_count(crf), threads = thread_count();
  const int64_t groups = smaller(rows, round_up(divide_up(rows, kTileRows), threads));
  parallel_for(groups, [&](int64_t group) {
    passes.run_group(group * rows / groups, (group + 1) * rows / groups);
  });
  if (args.differentiate) passes.write_gradients();
}

}  // namespace lit_bert::cpu::LIT_ISA
