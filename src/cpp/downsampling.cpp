#include "downsampling.hpp"

#include <algorithm>
#include <vector>

namespace l21 {
namespace {

// The fine cells [begin, end) under one coarse cell of an axis. Lengths are in units of 1 / coarse of a fine cell,
// so every overlap is a whole number, and they add up to `fine` exactly.
struct Span {
  Index begin, end;
  double first, inner, last;

  Span(Index cell, Index fine, Index coarse)
      : begin(cell * fine / coarse),
        end(((cell + 1) * fine + coarse - 1) / coarse),
        first(static_cast<double>((begin + 1) * coarse - cell * fine)),
        inner(static_cast<double>(coarse)),
        last(static_cast<double>((cell + 1) * fine - (end - 1) * coarse)) {}

  L21_INLINE double overlap(Index cell) const { return cell == begin ? first : cell == end - 1 ? last : inner; }
};

std::vector<Span> spans(Index first, Index count, Index fine, Index coarse) {
  std::vector<Span> result;
  for (Index cell = first; cell < first + count; ++cell) result.emplace_back(cell, fine, coarse);
  return result;
}

// Adds one row of each of `Planes` planes. Reading them side by side keeps more loads from memory in flight.
template <int Planes, typename T>
L21_INLINE void add_rows(const T* row, Index plane_size, Index length, const Span& across, Index x, double weight,
                         double* __restrict sums) {
  double weights[Planes];
  for (int p = 0; p < Planes; ++p) weights[p] = weight * across.overlap(x + p);
#pragma omp simd
  for (Index z = 0; z < length; ++z) {
    double sum = sums[z];
#pragma GCC unroll 8
    for (int p = 0; p < Planes; ++p) sum += weights[p] * row[p * plane_size + z];
    sums[z] = sum;
  }
}

template <typename T>
L21_INLINE void coarsen(const Coarsening& job, const T* slabs, T* means) {
  const auto xs = spans(job.first_plane, job.planes, job.fine[0], job.coarse[0]);
  const auto ys = spans(0, job.coarse[1], job.fine[1], job.coarse[1]);
  const auto zs = spans(0, job.coarse[2], job.fine[2], job.coarse[2]);
  const Index length = job.fine[2], plane_size = job.fine[1] * length;
  const double volume = static_cast<double>(job.fine[0] * plane_size);
  std::vector<double> sums(length);

  for (Index cube = 0; cube < job.count; ++cube) {
    const T* slab = slabs + cube * job.slab_planes * plane_size;
    for (const Span& across : xs) {
      for (const Span& down : ys) {
        std::fill(sums.begin(), sums.end(), 0.0);
        for (Index x = across.begin; x < across.end;) {
          const Index left = across.end - x, planes = left >= 4 ? 4 : left >= 2 ? 2 : 1;
          for (Index y = down.begin; y < down.end; ++y) {
            const T* row = slab + (x - xs[0].begin) * plane_size + y * length;
            if (planes == 4) add_rows<4>(row, plane_size, length, across, x, down.overlap(y), sums.data());
            if (planes == 2) add_rows<2>(row, plane_size, length, across, x, down.overlap(y), sums.data());
            if (planes == 1) add_rows<1>(row, plane_size, length, across, x, down.overlap(y), sums.data());
          }
          x += planes;
        }
        for (const Span& along : zs) {
          double inner = 0;
          for (Index z = along.begin + 1; z < along.end - 1; ++z) inner += sums[z];
          double sum = along.first * sums[along.begin] + along.inner * inner;
          if (along.end - along.begin > 1) sum += along.last * sums[along.end - 1];
          *means++ = static_cast<T>(sum / volume);
        }
      }
    }
  }
}

}  // namespace

L21_VECTORISED void downsample(const Coarsening& job, const float* slabs, float* means) { coarsen(job, slabs, means); }

L21_VECTORISED void downsample(const Coarsening& job, const double* slabs, double* means) {
  coarsen(job, slabs, means);
}

}  // namespace l21
