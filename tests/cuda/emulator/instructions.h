// The instructions that a whole warp carries out together.
#pragma once

#include <cstdint>

namespace emulator {

enum class Format { kFloat16, kBFloat16 };

void sync_warp();
uint32_t shuffle(unsigned mask, uint32_t value, int source_lane);
void ldmatrix(uint32_t (&out)[4], const void* row, bool transposed);
void mma(Format format, int depth, float (&c)[4], const uint32_t* a, const uint32_t* b);

}  // namespace emulator
