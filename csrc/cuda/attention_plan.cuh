// The tile sizes and the shared memory of the attention kernels, for each type and head size.
#pragma once

#include "cuda/attention_work.cuh"
#include "cuda/launch.cuh"

namespace lit_bert::cuda {

// Scores are scaled so that the softmax can use base 2, which is one instruction.
constexpr float kLog2E = 1.44269504f;

// The values for one query that the first backward kernel passes to the second. They are stored at
// the start of that query's scratch memory.
struct alignas(Chunk) QueryNote {
  float log_total;  // The log of the softmax's denominator.
  float expected;   // The mean of the probabilities' gradients, weighted by the probabilities.
  int position;
  uint32_t dropout_key;
};

constexpr int kNoteFloats = sizeof(QueryNote) / sizeof(float);

// A block keeps tiles of the queries or keys that it owns, and streams in tiles of the other kind.
template <class Type, int kHeadSize, bool kBackward>
struct Plan {
  using T = Type;
  static constexpr int kDim = kHeadSize, kRowBytes = kDim * sizeof(T);
  static constexpr int kOwn = kRowBytes <= 256 ? 64 : 32, kThreads = kOwn / kWarpRows * kWarpSize;
  // The backward kernels hold two tiles of scores in registers, so their tiles are narrower.
  static constexpr int kStreamed = !kBackward && kRowBytes <= 128 ? 64 : kOwn / 2;
  // Blocks per multiprocessor. With three, a thread can use 168 registers; with two, all 255.
  static constexpr int kBlocks = sizeof(T) == 2 && kDim <= 64 && kStages == 2 ? 3 : 2;
  static constexpr bool kCompiled = ptx::kArchitecture >= 80 || !std::is_same_v<T, __nv_bfloat16>;

  struct Stage {
    static constexpr int kRows = kStreamed;
    Tile<T, kRows, kDim> tiles[2];
    QueryNote notes[kRows];
  };

  struct Shared {
    Tile<T, kOwn, kDim> own[kBackward ? 2 : 1];
    Stage stages[2];  // Only the stages that the architecture uses are allocated.
  };

  template <class... Args>
  static void launch(const char* name, void (*kernel)(Attention, Args...), Owning owning,
                     const Attention& args, const Args&... more) {
    const int unused_stages = 2 - stages_on(architecture());
    cuda::launch(name, kernel, {count_blocks(args, owning, kOwn), args.q.shape[1]}, kThreads,
                 sizeof(Shared) - unused_stages * sizeof(Stage), args, more...);
  }
};

inline void require_chunks(std::initializer_list<const Tensor*> tensors) {
  for (const Tensor* x : tensors) {
    const int width = x->dtype == DType::kFloat32 ? kPerChunk<float> : kPerChunk<__half>;
    if (x->data && (x->cols() % width || !rows_are_aligned(*x, width))) {
      throw std::invalid_argument("attention needs rows of whole, aligned 16-byte chunks");
    }
  }
}

// Calls `body` with the smallest plan that fits the head size. Heads are padded only in shared
// memory.
template <bool kBackward, class Body>
void with_plan(const Attention& args, Body body) {
  const int64_t dim = args.q.cols();
  if (dim > 128) throw std::invalid_argument("attention needs a head size of at most 128");
  if (args.q.dtype == DType::kBFloat16 && architecture() < 80) {
    throw std::invalid_argument("attention in bf16 needs code for compute capability 8.0");
  }
  require_chunks({&args.q, &args.k, &args.v, &args.relative, &args.out});
  with_type(args.q.dtype, [&](auto type) {
    using T = decltype(type);
    if (dim <= 32) return body(Plan<T, 32, kBackward>{});
    if (dim <= 64) return body(Plan<T, 64, kBackward>{});
    body(Plan<T, 128, kBackward>{});
  });
}

// Streams the keys and values that a block's queries see. Tiles that the mask hides are skipped.
template <class P, class Use>
LIT_DEVICE void stream_keys(const Attention& args, const Work& work, Use use) {
  using T = typename P::T;
  const int begin = work.mask(args).first_key(work.position(args, work.first));
  const int end = work.mask(args).end_key(work.position(args, work.first + work.count - 1));
  const auto fill = [&](auto& stage, int first) {
    fetch<P::kThreads>(stage.tiles[0], work.by_token<T>(args.k, end), first);
    fetch<P::kThreads>(stage.tiles[1], work.by_token<T>(args.v, end), first);
  };
  auto* stages = shared_memory<typename P::Shared>().stages;
  stream_tiles(stages, begin, end, fill, [&](const auto& stage, int first) {
    if (!work.warp_is_idle()) use(stage.tiles[0], stage.tiles[1], first);
  });
}

}  // namespace lit_bert::cuda
