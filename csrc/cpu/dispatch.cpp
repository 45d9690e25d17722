#include "cpu/dispatch.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace lit_bert::cpu {

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels;
extern const Int8Kernels int8_portable_kernels, int8_avx2_kernels, int8_avx_vnni_kernels,
    int8_avx512_vnni_kernels;

namespace {

struct InstructionSet {
  std::string name;
  const Kernels* kernels;
  const Int8Kernels* int8;
  bool supported;  // By this processor.
};

// Returns the sets that were compiled, best first. CMake defines a macro for each of them.
std::vector<InstructionSet> built() {
  std::vector<InstructionSet> sets{{"portable", &portable_kernels, &int8_portable_kernels, true}};
#ifdef LIT_AVX2
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  sets.push_back({"avx2", &avx2_kernels, &int8_avx2_kernels, avx2});
#endif
#ifdef LIT_AVX_VNNI
  const bool avx_vnni = avx2 && __builtin_cpu_supports("avxvnni");
  sets.push_back({"avx_vnni", &avx2_kernels, &int8_avx_vnni_kernels, avx_vnni});
#endif
#ifdef LIT_AVX512
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  sets.push_back({"avx512", &avx512_kernels, &int8_avx2_kernels, avx512});
#endif
#ifdef LIT_AVX512_VNNI
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  sets.push_back({"avx512_vnni", &avx512_kernels, &int8_avx512_vnni_kernels, avx512_vnni});
#endif
#ifdef LIT_AVX512_BF16
  // Every such processor has VNNI too, but a virtual machine may hide it.
  const bool avx512_bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
  const Int8Kernels* int8 = sets.back().supported ? sets.back().int8 : &int8_avx2_kernels;
  sets.push_back({"avx512_bf16", &avx512_bf16_kernels, int8, avx512_bf16});
#endif
  return {sets.rbegin(), sets.rend()};
}

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
  for (const InstructionSet& set : built()) {
    if (set.supported) sets.push_back(set);
  }
  return sets;
}

std::vector<std::string> names_of(const std::vector<InstructionSet>& sets) {
  std::vector<std::string> names;
  for (const InstructionSet& set : sets) names.push_back(set.name);
  return names;
}

const std::vector<InstructionSet>& available() {
  static const std::vector<InstructionSet> sets = detect();
  return sets;
}

std::atomic<size_t> active{0};

}  // namespace

std::vector<std::string> built_instruction_sets() { return names_of(built()); }

std::vector<std::string> instruction_sets() { return names_of(available()); }

std::string instruction_set() { return available()[active].name; }

void use_instruction_set(const std::string& name) {
  for (size_t index = 0; index < available().size(); ++index) {
    if (available()[index].name == name) {
      active = index;
      return;
    }
  }
  throw std::invalid_argument("this build and processor have no instruction set named " + name);
}

const Kernels& kernels() { return *available()[active].kernels; }

const Int8Kernels& int8_kernels() { return *available()[active].int8; }

bool is_amd() {
#ifdef LIT_X86
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

float* workspace(int64_t floats) {
  constexpr size_t kHugePage = 2 << 20;
  struct alignas(kHugePage) Page {
    float values[kHugePage / sizeof(float)];
  };
  thread_local std::unique_ptr<Page[]> pages;
  thread_local size_t count = 0;
  const size_t needed = static_cast<size_t>(floats) * sizeof(float) / kHugePage + 1;
  if (count < needed) {
    pages.reset(new Page[needed]);
    count = needed;
#ifdef MADV_HUGEPAGE
    madvise(pages.get(), count * kHugePage, MADV_HUGEPAGE);
#endif
    std::memset(pages.get(), 0, count * kHugePage);
  }
  return reinterpret_cast<float*>(pages.get());
}

}  // namespace lit_bert::cpu
