// Compares the emulator's fragment layouts with CuTe's, and prints how many places agreed.
#include "emulator/layouts.h"

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace {

using emulator::Place;

int agreed = 0, compared = 0;

template <class Ours, class Theirs>
void compare(int values, Ours ours, Theirs theirs) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < values; ++i, ++compared) agreed += ours(lane, i) == theirs(lane, i);
  }
}

// CuTe numbers the elements of A as (m, k), of B as (n, k) and of C as (m, n), in column order.
template <class Instruction>
void compare_mma() {
  using Traits = cute::MMA_Traits<Instruction>;
  const auto compare_operand = [](auto theirs, Place (*place)(int, int), int down, int across) {
    const auto ours = [&](int lane, int i) {
      return place(lane, i).row * down + place(lane, i).col * across;
    };
    compare(cute::size<1>(theirs), ours, theirs);
  };
  compare_operand(typename Traits::ALayout{}, emulator::place_in_a, 1, 16);
  compare_operand(typename Traits::BLayout{}, emulator::place_in_b, 8, 1);
  compare_operand(typename Traits::CLayout{}, emulator::place_in_c, 1, 16);
}

// These layouts count bits.
template <class Instruction>
void compare_ldmatrix(bool transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  const auto ours = [&](int lane, int i) {
    const Place from = emulator::place_in_rows(lane, i, transposed);
    return typename Traits::SrcLayout{}(from.row, from.col * 16);
  };
  compare(8, ours, [](int lane, int i) { return typename Traits::DstLayout{}(lane, i * 16); });
}

}  // namespace

int main() {
  compare_mma<cute::SM75_16x8x8_F32F16F16F32_TN>();
  compare_mma<cute::SM80_16x8x16_F32F16F16F32_TN>();
  compare_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  compare_ldmatrix<cute::SM75_U32x4_LDSM_N>(false);
  compare_ldmatrix<cute::SM75_U16x8_LDSM_T>(true);
  std::printf("%d of %d\n", agreed, compared);
}
