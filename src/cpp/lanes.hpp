// Sums kept in a fixed number of lanes, so that they round the same way whatever the CPU's vector width.
#pragma once

#include "dispatch.hpp"

#define L21_INLINE_LAMBDA __attribute__((always_inline))

namespace l21 {

constexpr Index kLanes = 16;

// Calls visit(i, i % kLanes) for i below count.
template <typename Visit>
L21_INLINE void for_each_lane(Index count, Visit visit) {
  const Index whole = count / kLanes * kLanes;
  for (Index start = 0; start < whole; start += kLanes) {
#pragma omp simd
    for (Index l = 0; l < kLanes; ++l) visit(start + l, l);
  }
  for (Index l = 0; l < count - whole; ++l) visit(whole + l, l);
}

L21_INLINE double sum_lanes(const double (&lanes)[kLanes]) {
  double quarters[4];
  for (Index l = 0; l < 4; ++l) quarters[l] = (lanes[l] + lanes[l + 8]) + (lanes[l + 4] + lanes[l + 12]);
  return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

}  // namespace l21
