// Fourier transforms of 16 lines at once, one in each vector lane.
//
// A library's FFT takes five times as long on 32^3 cubes, where it would be most of the cost of a noised cube.
// Here the lanes are slices along the line of sight, which lie side by side in memory already.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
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
          const Index in_step = span * source_stride, out_step = done * target_stride;
          if (radix == 4) {
            k ? radix_four<true>(in, in_step, out, out_step, k) : radix_four<false>(in, in_step, out, out_step, k);
          } else if (radix == 2) {
            k ? radix_two<true>(in, in_step, out, out_step, k) : radix_two<false>(in, in_step, out, out_step, k);
          } else {
            any_radix(in, in_step, out, out_step, k, radix);
          }
        }
      }
      source = target, source_stride = target_stride, done *= radix;
    }
  }

 private:
  using Root = std::complex<T>;

  // Stores a value turned by a root of unity. At k = 0, which is all of the last stage, that root is 1.
  template <bool kTurn>
  static L21_INLINE void put(Pack<T>& out, Index lane, T re, T im, T root_re, T root_im) {
    out.re[lane] = kTurn ? re * root_re - im * root_im : re;
    out.im[lane] = kTurn ? re * root_im + im * root_re : im;
  }

  template <bool kTurn>
  L21_INLINE void radix_two(const Pack<T>* in, Index in_step, Pack<T>* out, Index out_step, Index k) const {
    const Pack<T>&a = in[0], &b = in[in_step];
    const T root_re = roots_[k].real(), root_im = roots_[k].imag();
#pragma omp simd
    for (Index l = 0; l < kLanes; ++l) {
      const T a_re = a.re[l], a_im = a.im[l], b_re = b.re[l], b_im = b.im[l];
      out[0].re[l] = a_re + b_re, out[0].im[l] = a_im + b_im;
      put<kTurn>(out[out_step], l, a_re - b_re, a_im - b_im, root_re, root_im);
    }
  }

  template <bool kTurn>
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
      put<kTurn>(out[out_step], l, even_gap_re + odd_gap_im, even_gap_im - odd_gap_re, re1, im1);
      put<kTurn>(out[2 * out_step], l, even_re - odd_re, even_im - odd_im, re2, im2);
      put<kTurn>(out[3 * out_step], l, even_gap_re - odd_gap_im, even_gap_im + odd_gap_re, re3, im3);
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
  SliceStack(Index nx, Index ny)
      : nx_(nx), ny_(ny), pitch_(ny | 1), along_x_(nx), along_y_(ny), packs_(allocate_packs<T>(nx * pitch_)) {}

  L21_INLINE Pack<T>& at(Index x, Index y) { return packs_[x * pitch_ + y]; }
  L21_INLINE void transform_column(Index y) { along_x_(&at(0, y), pitch_); }

  // Copies slices in from a cube of depth nz that has `left` of them to go, and transforms along y.
  L21_INLINE void read_rows(const T* pixel, Index nz, Index left) {
    for (Index x = 0; x < nx_; ++x) {
      for (Index y = 0; y < ny_; ++y, pixel += nz) {
        if (left < kSlices) at(x, y) = {};
        copy(at(x, y).re, pixel, left);
        if (left > kLanes) copy(at(x, y).im, pixel + kLanes, left - kLanes);
      }
      along_y_(&at(x, 0), 1);
    }
  }

  // Transforms along y and copies the slices out, the imaginary parts first if `kSwap`.
  template <bool kSwap>
  L21_INLINE void write_rows(T* pixel, Index nz, Index left) {
    for (Index x = 0; x < nx_; ++x) {
      along_y_(&at(x, 0), 1);
      for (Index y = 0; y < ny_; ++y, pixel += nz) {
        copy(pixel, kSwap ? at(x, y).im : at(x, y).re, left);
        if (left > kLanes) copy(pixel + kLanes, kSwap ? at(x, y).re : at(x, y).im, left - kLanes);
      }
    }
  }

 private:
  static L21_INLINE void copy(T* target, const T* source, Index left) {
    if (left < kLanes) return void(std::copy_n(source, left, target));
#pragma omp simd
    for (Index l = 0; l < kLanes; ++l) target[l] = source[l];
  }

  Index nx_, ny_, pitch_;
  LineFft<T> along_x_, along_y_;
  std::unique_ptr<Pack<T>[]> packs_;
};

}  // namespace l21
