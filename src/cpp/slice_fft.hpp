// Fourier transforms of 16 lines at once, one in each vector lane.
//
// A library's FFT takes five times as long on 32^3 cubes, where it would be most of the cost of a noised cube.
// Here the lanes are slices along the line of sight, which lie side by side in memory already.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include "lanes.hpp"

namespace l21 {

template <typename T>
struct alignas(64) Pack {
  T re[kLanes], im[kLanes];
};

template <typename T>
std::unique_ptr<Pack<T>[]> allocate_packs(Index count) {
  return std::unique_ptr<Pack<T>[]>(new Pack<T>[count]);
}

// The forward transform of one length, by Stockham's algorithm.
template <typename T>
class LineFft {
 public:
  explicit LineFft(Index length) : length_(length), scratch_(allocate_packs<T>(2 * length)) {
    for (Index k = 0; k < length; ++k) roots_.emplace_back(std::polar(1.0, -2 * std::numbers::pi * k / length));
    Index rest = length;
    for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
    for (Index factor = 2; rest > 1; ++factor) {
      for (; rest % factor == 0; rest /= factor) radices_.push_back(factor);
    }
    if (radices_.size() == 1) radices_.push_back(1);  // a stage cannot work in place
  }

  // In place, on line[0], line[stride], line[2 * stride], ...
  L21_INLINE void operator()(Pack<T>* line, Index stride) {
    const Pack<T>* source = line;
    Index source_stride = stride, done = 1;
    for (std::size_t stage = 0; stage < radices_.size(); ++stage) {
      const bool last = stage + 1 == radices_.size();
      Pack<T>* target = last ? line : scratch_.get() + stage % 2 * length_;
      const Index target_stride = last ? stride : 1, radix = radices_[stage], span = length_ / radix;
      for (Index k = 0; k < span; k += done) {
        for (Index j = 0; j < done; ++j) {
          const Pack<T>* in = source + (k + j) * source_stride;
          Pack<T>* out = target + (k * radix + j) * target_stride;
          if (radix == 4) {
            radix_four(in, span * source_stride, out, done * target_stride, k);
          } else if (radix == 2) {
            radix_two(in[0], in[span * source_stride], out[0], out[done * target_stride], roots_[k]);
          } else {
            any_radix(in, span * source_stride, out, done * target_stride, k, radix);
          }
        }
      }
      source = target, source_stride = target_stride, done *= radix;
    }
  }

 private:
  using Root = std::complex<T>;

  static L21_INLINE void put(Pack<T>& out, Index lane, T re, T im, T root_re, T root_im) {
    out.re[lane] = re * root_re - im * root_im;
    out.im[lane] = re * root_im + im * root_re;
  }

  static L21_INLINE void radix_two(const Pack<T>& a, const Pack<T>& b, Pack<T>& sum, Pack<T>& difference, Root root) {
    const T root_re = root.real(), root_im = root.imag();
#pragma omp simd
    for (Index l = 0; l < kLanes; ++l) {
      const T a_re = a.re[l], a_im = a.im[l], b_re = b.re[l], b_im = b.im[l];
      sum.re[l] = a_re + b_re, sum.im[l] = a_im + b_im;
      put(difference, l, a_re - b_re, a_im - b_im, root_re, root_im);
    }
  }

  L21_INLINE void radix_four(const Pack<T>* in, Index in_step, Pack<T>* out, Index out_step, Index k) const {
    const Pack<T>&a = in[0], &b = in[in_step], &c = in[2 * in_step], &d = in[3 * in_step];
    const T re1 = roots_[k].real(), re2 = roots_[2 * k].real(), re3 = roots_[3 * k].real();
    const T im1 = roots_[k].imag(), im2 = roots_[2 * k].imag(), im3 = roots_[3 * k].imag();
#pragma omp simd
    for (Index l = 0; l < kLanes; ++l) {
      const T even_re = a.re[l] + c.re[l], even_im = a.im[l] + c.im[l];
      const T odd_re = b.re[l] + d.re[l], odd_im = b.im[l] + d.im[l];
      const T even_gap_re = a.re[l] - c.re[l], even_gap_im = a.im[l] - c.im[l];
      const T odd_gap_re = b.re[l] - d.re[l], odd_gap_im = b.im[l] - d.im[l];
      out[0].re[l] = even_re + odd_re, out[0].im[l] = even_im + odd_im;
      put(out[out_step], l, even_gap_re + odd_gap_im, even_gap_im - odd_gap_re, re1, im1);
      put(out[2 * out_step], l, even_re - odd_re, even_im - odd_im, re2, im2);
      put(out[3 * out_step], l, even_gap_re - odd_gap_im, even_gap_im + odd_gap_re, re3, im3);
    }
  }

  L21_INLINE void any_radix(const Pack<T>* in, Index in_step, Pack<T>* out, Index out_step, Index k,
                            Index radix) const {
    for (Index m = 0; m < radix; ++m) {
      const Index turn = m * (length_ / radix);
      Pack<T> sum{};
      for (Index i = 0, angle = m * k; i < radix; ++i, angle += turn - (angle + turn >= length_ ? length_ : 0)) {
        const Pack<T>& term = in[i * in_step];
        const T root_re = roots_[angle].real(), root_im = roots_[angle].imag();
#pragma omp simd
        for (Index l = 0; l < kLanes; ++l) {
          sum.re[l] += term.re[l] * root_re - term.im[l] * root_im;
          sum.im[l] += term.re[l] * root_im + term.im[l] * root_re;
        }
      }
      out[m * out_step] = sum;
    }
  }

  Index length_;
  std::unique_ptr<Pack<T>[]> scratch_;
  std::vector<Root> roots_;
  std::vector<Index> radices_;
};

// Up to 32 real slices of a cube, held as the real and imaginary parts of 16 complex ones.
template <typename T>
class SliceStack {
 public:
  static constexpr Index kSlices = 2 * kLanes;

  // Rows are padded, since a stride that is a power of two would put a whole column in one set of the cache.
  SliceStack(Index nx, Index ny) : pitch_(ny | 1), along_x_(nx), along_y_(ny), packs_(allocate_packs<T>(nx * pitch_)) {}

  L21_INLINE Pack<T>& at(Index x, Index y) { return packs_[x * pitch_ + y]; }

  // Copy one pixel's slices, or the `left` that the cube still has. A fixed size makes the usual case a few moves.
  L21_INLINE void load(Index x, Index y, const T* pixel, Index left) {
    if (left >= kSlices) {
      std::memcpy(&at(x, y), pixel, sizeof(Pack<T>));
    } else {
      at(x, y) = {};
      std::memcpy(&at(x, y), pixel, left * sizeof(T));
    }
  }
  L21_INLINE void store(Index x, Index y, T* pixel, Index left) {
    if (left >= kSlices) {
      std::memcpy(pixel, &at(x, y), sizeof(Pack<T>));
    } else {
      std::memcpy(pixel, &at(x, y), left * sizeof(T));
    }
  }

  L21_INLINE void transform_row(Index x) { along_y_(&at(x, 0), 1); }
  L21_INLINE void transform_column(Index y) { along_x_(&at(0, y), pitch_); }

 private:
  Index pitch_;
  LineFft<T> along_x_, along_y_;
  std::unique_ptr<Pack<T>[]> packs_;
};

}  // namespace l21
