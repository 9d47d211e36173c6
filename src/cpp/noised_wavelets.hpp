// Moments of the wavelet bands of every signal plus every noise cube.
#pragma once

#include <algorithm>
#include <cmath>

#include "lanes.hpp"
#include "noised_pixels.hpp"

namespace l21 {

constexpr Index kBands = 4, kBandMoments = 2 + kBands;

// For each band w_j, the means of w_j^2, |w_j| and |w_j| w_i for every i.
//   signals (signal_count, kBands, cells); noises (noise_count, kBands, cells)
//   out (signal_count, noise_count, kBands, kBandMoments)
L21_VECTORISED inline void noised_wavelets(const float* signals, Index signal_count, const float* noises,
                                           Index noise_count, Index cells, double* out) {
  constexpr Index kRun = 64 * kLanes;  // summed in float32, then carried in float64
  L21_FOR_EACH_PAIR(s, signal_count, n, noise_count) {
    const float *signal = signals + s * kBands * cells, *noise = noises + n * kBands * cells;
    double totals[kBands][kBandMoments][kLanes] = {};
    for (Index start = 0; start < cells; start += kRun) {
      const Index length = std::min(kRun, cells - start);
      alignas(64) float bands[kBands][kRun];
      for (Index j = 0; j < kBands; ++j) {
#pragma omp simd
        for (Index i = 0; i < length; ++i) bands[j][i] = signal[j * cells + start + i] + noise[j * cells + start + i];
        std::fill(bands[j] + length, bands[j] + kRun, 0.f);
      }
      for (Index j = 0; j < kBands; ++j) {
        // A lane is the outer loop so that its sums stay in registers.
#pragma omp simd
        for (Index l = 0; l < kLanes; ++l) {
          float square = 0, modulus = 0, with0 = 0, with1 = 0, with2 = 0, with3 = 0;
          for (Index i = 0; i < kRun; i += kLanes) {
            const float size = std::abs(bands[j][i + l]);
            square += size * size, modulus += size;
            with0 += size * bands[0][i + l], with1 += size * bands[1][i + l];
            with2 += size * bands[2][i + l], with3 += size * bands[3][i + l];
          }
          totals[j][0][l] += square, totals[j][1][l] += modulus, totals[j][2][l] += with0;
          totals[j][3][l] += with1, totals[j][4][l] += with2, totals[j][5][l] += with3;
        }
      }
    }
    double* means = out + (s * noise_count + n) * kBands * kBandMoments;
    for (const auto& band : totals) {
      for (const auto& total : band) *means++ = sum_lanes(total) / cells;
    }
  }
}

}  // namespace l21
