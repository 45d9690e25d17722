// A CRF's loss, gradient and best path. A block walks along one sequence, and its threads divide
// the tags. The scores stay in global memory, so any number of tags fits. All sums of weights are
// taken relative to their largest term, so none of them underflows.
#include <algorithm>
#include <cfloat>

#include "common/crf.h"
#include "cuda/reduce.cuh"
// The emulator needs the 16-bit headers before its stand-in for the runtime.
#include "cuda/launch.cuh"

namespace lit_bert::cuda {
namespace {

constexpr int kMostWarps = 16;
constexpr float kLowest = -FLT_MAX;  // Unlike -inf, a peak of this value can be subtracted.

// A thread gets the same tags on every call, so it may read back what it wrote.
template <class Body>
LIT_DEVICE void for_each_tag(const Crf& crf, Body body) {
  const int tags = static_cast<int>(crf.emissions.shape[1]);
  for (int tag = threadIdx.x; tag < tags; tag += blockDim.x) body(tag);
}

// The loss's three rows of scratch memory for a token.
struct Step {
  float* scores;  // The log of the summed weight of all paths to each tag, less the largest.
  float* peaks;   // The best of the previous scores plus the transition into each tag.
  float* sums;    // The sum of exp(score + transition - peak). Later, the marginal / that sum.

  LIT_DEVICE Step(const CrfLoss& args, int64_t token)
      : scores(args.scratch.at<float>(token, 0)),
        peaks(args.scratch.at<float>(token, 1)),
        sums(args.scratch.at<float>(token, 2)) {}

  // The probability that the token has the tag `to` and follows a tag with the score `before`.
  LIT_DEVICE float probability(float before, float transition, int to) const {
    return sums[to] * expf(before + transition - peaks[to]);
  }
};

// A logsumexp in two parts: peak + log(sum).
struct LogSum {
  float peak = kLowest, sum = 0;
};

// Sums over the tags before `to`. It reads the transitions once, and has several loads in flight.
LIT_DEVICE LogSum sum_sources(const Crf& crf, const float* before, int to) {
  constexpr int kAtOnce = 8;
  const int tags = static_cast<int>(crf.emissions.shape[1]);
  LogSum found;
  for (int first = 0; first < tags; first += kAtOnce) {
    float terms[kAtOnce], peak = found.peak;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int from = min(first + i, tags - 1);
      const float term = before[from] + crf.transitions.at<float>(from)[to];
      terms[i] = first + i < tags ? term : -kInfinity;
      peak = fmaxf(peak, terms[i]);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) sum += expf(terms[i] - peak);
    found = {peak, found.sum * expf(found.peak - peak) + sum};
  }
  return found;
}

// Sums over the last token's tags, with the whole block.
LIT_DEVICE LogSum sum_endings(const Crf& crf, const float* scores) {
  const float* end = crf.end.at<float>();
  LogSum own;
  for_each_tag(crf, [&](int tag) { own.peak = fmaxf(own.peak, scores[tag] + end[tag]); });
  const float peak = reduce_block(own.peak, Max{});
  for_each_tag(crf, [&](int tag) { own.sum += expf(scores[tag] + end[tag] - peak); });
  return {peak, reduce_block(own.sum, Sum{})};
}

__global__ void crf_forward_kernel(const __grid_constant__ Crf crf,
                                   const __grid_constant__ CrfLoss args) {
  const Chain chain(crf, blockIdx.x);
  double loss = 0;
  for (int64_t token = chain.first; token < chain.end; ++token) {
    const Step step(args, token);
    float peak = kLowest;
    for_each_tag(crf, [&](int tag) {
      const LogSum arriving = token == chain.first
                                  ? LogSum{crf.start.at<float>()[tag], 1}
                                  : sum_sources(crf, Step(args, token - 1).scores, tag);
      const float score = arriving.peak + logf(arriving.sum) + crf.emissions.at<float>(token)[tag];
      step.scores[tag] = score, step.peaks[tag] = arriving.peak, step.sums[tag] = arriving.sum;
      peak = fmaxf(peak, score);
    });
    peak = reduce_block(peak, Max{});
    for_each_tag(crf, [&](int tag) { step.scores[tag] -= peak; });
    if (threadIdx.x == 0) loss += peak - given_score(crf, args.tags, chain, token);
    __syncthreads();  // The next step reads the scores of all threads.
  }
  if (chain.length() > 0) {
    const LogSum ending = sum_endings(crf, Step(args, chain.last()).scores);
    loss += ending.peak + logf(ending.sum);
  }
  if (threadIdx.x == 0) *args.losses.at<float>(blockIdx.x) = static_cast<float>(loss);
}

// Finds each token's marginals from those of the next. The gradient's memory holds them at first.
__global__ void crf_backward_kernel(const __grid_constant__ Crf crf,
                                    const __grid_constant__ CrfLoss args) {
  const Chain chain(crf, blockIdx.x);
  if (chain.length() == 0) return;
  const int tags = static_cast<int>(crf.emissions.shape[1]);
  const LogSum ending = sum_endings(crf, Step(args, chain.last()).scores);
  for (int64_t token = chain.last(); token >= chain.first; --token) {
    const Step step(args, token);
    float* grads = args.grad_emissions.at<float>(token);
    float total = 0;
    for_each_tag(crf, [&](int from) {
      const float score = step.scores[from];
      float marginal = 0;
      if (token == chain.last()) {
        marginal = expf(score + crf.end.at<float>()[from] - ending.peak);
      } else {
        const Step next(args, token + 1);
#pragma unroll 8
        for (int to = 0; to < tags; ++to) {
          marginal += next.probability(score, args.incoming.at<float>(to)[from], to);
        }
      }
      grads[from] = marginal, total += marginal;
    });
    // Without normalizing, rounding errors would add up along a long sequence.
    total = reduce_block(total, Sum{});
    for_each_tag(crf, [&](int tag) {
      const float marginal = grads[tag] / total;
      step.sums[tag] = marginal == 0 ? 0 : marginal / step.sums[tag];
      grads[tag] = marginal - (tag == *args.tags.at<int64_t>(token));
      if (token == chain.first) args.grad_edges.at<float>(blockIdx.x, 0)[tag] = grads[tag];
      if (token == chain.last()) args.grad_edges.at<float>(blockIdx.x, 1)[tag] = grads[tag];
    });
    __syncthreads();
  }
}

// A block owns the transitions from 32 tags into one. Its warps divide the tokens.
__global__ void crf_transitions_kernel(const __grid_constant__ Crf crf,
                                       const __grid_constant__ CrfLoss args) {
  const int tags = static_cast<int>(crf.emissions.shape[1]), warps = blockDim.x / kWarpSize;
  const int to = blockIdx.x, wanted = blockIdx.y * kWarpSize + lane(), from = min(wanted, tags - 1);
  const float transition = args.incoming.at<float>(to)[from];
  const int64_t* given = args.tags.at<int64_t>();
  float grad = 0;
  for (int64_t row = 0; row < chain_count(crf); ++row) {
    const Chain chain(crf, row);
    float own = 0;
#pragma unroll 4
    for (int64_t token = chain.first + 1 + warp(); token < chain.end; token += warps) {
      const float before = Step(args, token - 1).scores[from];
      const bool is_given = (given[token - 1] == from) & (given[token] == to);
      own += Step(args, token).probability(before, transition, to) - is_given;
    }
    grad += own;
  }
  auto& of_warp = shared_memory<float[kMostWarps][kWarpSize]>();
  of_warp[warp()][lane()] = grad;
  __syncthreads();
  if (warp() > 0 || wanted >= tags) return;
  for (int other = 1; other < warps; ++other) grad += of_warp[other][lane()];
  args.grad_incoming.at<float>(to)[from] = grad;
}

// Returns the first tag with the largest `score(tag)`, to every thread.
template <class Score>
LIT_DEVICE int best_tag(const Crf& crf, Score score) {
  float own_peak = -kInfinity;
  int own_best = 0;
  for_each_tag(crf, [&](int tag) {
    if (const float own = score(tag); own > own_peak) own_peak = own, own_best = tag;
  });
  const float peak = reduce_block(own_peak, Max{});
  return reduce_block(own_peak == peak ? own_best : INT32_MAX, Min{});
}

// The Viterbi algorithm, as in cpu/crf_decode.h.
__global__ void crf_decode_kernel(const __grid_constant__ Crf crf,
                                  const __grid_constant__ CrfPaths args) {
  const Chain chain(crf, blockIdx.x);
  if (chain.length() == 0) return;
  const int tags = static_cast<int>(crf.emissions.shape[1]);
  const auto scores = [&](int64_t token) { return args.scratch.at<float>(token); };
  const auto arriving = [&](int64_t token, int from, int to) {
    return scores(token - 1)[from] + crf.transitions.at<float>(from)[to];
  };
  for (int64_t token = chain.first; token < chain.end; ++token) {
    for_each_tag(crf, [&](int to) {
      float best = -kInfinity;
      if (token == chain.first) {
        best = crf.start.at<float>()[to];
      } else {
#pragma unroll 8
        for (int from = 0; from < tags; ++from) best = fmaxf(best, arriving(token, from, to));
      }
      scores(token)[to] = best + crf.emissions.at<float>(token)[to];
    });
    __syncthreads();
  }

  int tag = best_tag(
      crf, [&](int last) { return scores(chain.last())[last] + crf.end.at<float>()[last]; });
  for (int64_t token = chain.last();; --token) {
    if (threadIdx.x == 0) *args.path.at<int64_t>(token) = tag;
    if (token == chain.first) return;
    const float emitted = crf.emissions.at<float>(token)[tag];
    tag = best_tag(crf, [&](int from) { return arriving(token, from, tag) + emitted; });
  }
}

unsigned threads_in(int64_t warps) {
  return kWarpSize * static_cast<unsigned>(std::clamp<int64_t>(warps, 1, kMostWarps));
}

unsigned threads_for_tags(const Crf& crf) {
  return threads_in(divide_up(crf.emissions.cols(), kWarpSize));
}

}  // namespace

void crf_loss(const Crf& crf, const CrfLoss& args) {
  const Grid chains{chain_count(crf)};
  const unsigned threads = threads_for_tags(crf);
  launch("crf_forward", crf_forward_kernel, chains, threads, kReduceBlockBytes, crf, args);
  if (!args.differentiate) return;
  launch("crf_backward", crf_backward_kernel, chains, threads, kReduceBlockBytes, crf, args);

  // With few tags there are few blocks, so each gets more warps.
  constexpr int64_t kWarpsToFillAGpu = 2048;
  const int64_t tags = crf.emissions.cols();
  const Grid pairs{tags, divide_up(tags, kWarpSize)};
  launch("crf_transitions", crf_transitions_kernel, pairs,
         threads_in(kWarpsToFillAGpu / (pairs.x * pairs.y)), sizeof(float[kMostWarps][kWarpSize]),
         crf, args);
}

void crf_decode(const Crf& crf, const CrfPaths& args) {
  launch("crf_decode", crf_decode_kernel, {chain_count(crf)}, threads_for_tags(crf),
         kReduceBlockBytes, crf, args);
}

}  // namespace lit_bert::cuda
