// Points lie along the vector lanes, a tile at a time, so no width of a layer is wasted and no sum crosses lanes.
#include "network.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "elementary.hpp"

namespace l21::network {
namespace {

constexpr Index kParts = 6;
constexpr float kLargestLogScale = 8;  // as in estimators/architecture.py
constexpr float kLargestSquare = 1e30f;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// Vector is one register, and a tile is two registers of points.
template <typename Vector>
struct Kernel {
  static constexpr Index kTile = 2 * sizeof(Vector) / sizeof(float);
  struct alignas(sizeof(Vector)) Row {
    float at[kTile];
  };
  static_assert(sizeof(Row) == 2 * sizeof(Vector), "runs of rows are read as runs of vectors");

  // kOutputs x 2 sums stay in registers.
  template <Index kOutputs>
  static L21_INLINE void multiply(const Layer& layer, const float* weights, const Row* in, Row* out) {
    const Index inputs = layer.inputs, stride = layer.outputs;
    Vector low[kOutputs] = {}, high[kOutputs] = {};
    for (Index i = 0; i < inputs; ++i, weights += stride) {
      const Vector* values = reinterpret_cast<const Vector*>(in[i].at);
      const Vector first = values[0], second = values[1];
#pragma GCC unroll 6
      for (Index o = 0; o < kOutputs; ++o) low[o] += weights[o] * first, high[o] += weights[o] * second;
    }
#pragma GCC unroll 6
    for (Index o = 0; o < kOutputs; ++o) {
      Vector* sums = reinterpret_cast<Vector*>(out[o].at);
      sums[0] = low[o] + weights[o], sums[1] = high[o] + weights[o];
    }
  }

  static L21_INLINE float sigmoid(float value) { return 1 / (1 + exponential(-value)); }

  static L21_INLINE void apply(const Layer& layer, const float* weights, const Row* in, Row* out) {
    Index o = 0;
    for (; o + 6 <= layer.outputs; o += 6) multiply<6>(layer, weights + o, in, out + o);
    for (; o + 2 <= layer.outputs; o += 2) multiply<2>(layer, weights + o, in, out + o);
    if (o < layer.outputs) multiply<1>(layer, weights + o, in, out + o);
    if (layer.activation == Activation::kLinear) return;
    for (o = 0; o < layer.outputs; ++o) {
      float* a = out[o].at;
      if (layer.activation == Activation::kTanh) {
        L21_EACH(l, kTile) a[l] = 2 * sigmoid(2 * a[l]) - 1;
      } else if (layer.activation == Activation::kSilu) {
        L21_EACH(l, kTile) a[l] *= sigmoid(a[l]);
      } else if (layer.activation == Activation::kResidualSilu) {
        L21_EACH(l, kTile) a[l] = in[o].at[l] + a[l] * sigmoid(a[l]);
      } else if (layer.activation == Activation::kExp) {
        L21_EACH(l, kTile) a[l] = exponential(within(a[l], kLargestLogScale));
      } else {
        L21_EACH(l, kTile) a[l] = 1.2f * sigmoid(a[l]) - 0.1f;
      }
    }
  }

  // Each part's output, laid out (components, values).
  struct Heads {
    Row* of[kParts];
    L21_INLINE Row*& operator[](Part part) { return of[static_cast<Index>(part)]; }
  };

  static L21_INLINE Heads forward(const Mixture& mixture, Row* theta, Row* free) {
    Heads heads{{theta}};
    const float* weights = mixture.weights;
    for (const Layer* layer = mixture.layers; layer < mixture.layers + mixture.layer_count; ++layer) {
      apply(*layer, weights, heads[layer->part] ? heads[layer->part] : heads[Part::kTrunk], free);
      heads[layer->part] = free;
      free += layer->outputs, weights += (layer->inputs + 1) * layer->outputs;
    }
    return heads;
  }

  // One group of one component: |U (y - mean)|^2 and log |det U|. Moves `heads` on to the next.
  static L21_INLINE void whiten(Heads& heads, const Row* y, Index size, bool scales_rows, Row& square, Row& log_det) {
    Row *u = heads[Part::kMeans], *scales = heads[Part::kScales], *diagonal = heads[Part::kDiagonal];
    const Vector* coupling = reinterpret_cast<const Vector*>(heads[Part::kCouplings]);
    square = log_det = Row{};
    for (Index i = 0; i < size; ++i) {
      Vector low{}, high{};
      for (Index j = 0; j < i; ++j, coupling += 2) {
        const Vector* earlier = reinterpret_cast<const Vector*>(u[j].at);
        low += coupling[0] * earlier[0], high += coupling[1] * earlier[1];
      }
      Row sum;
      reinterpret_cast<Vector*>(sum.at)[0] = low, reinterpret_cast<Vector*>(sum.at)[1] = high;
      const float inside = scales_rows, outside = !scales_rows;
      L21_EACH(l, kTile) {
        const float own = (y[i].at[l] - u[i].at[l]) * scales[i].at[l];
        const float z = diagonal[i].at[l] * (own + inside * sum.at[l]) + outside * sum.at[l];
        u[i].at[l] = own;
        square.at[l] += z * z;
        log_det.at[l] += logarithm(std::abs(diagonal[i].at[l] * scales[i].at[l]));
      }
    }
    L21_EACH(l, kTile) square.at[l] = square.at[l] < kLargestSquare ? square.at[l] : kLargestSquare;
    for (Part part : {Part::kMeans, Part::kScales, Part::kDiagonal}) heads[part] += size;
    heads[Part::kCouplings] += size * (size - 1) / 2;
  }

  static L21_INLINE void log_add(Row& total, const Row& term, bool first) {
    if (first) {
      total = term;
      return;
    }
    L21_EACH(l, kTile) {
      const float a = total.at[l], b = term.at[l];
      total.at[l] = (a > b ? a : b) + log_one_plus(exponential(-std::abs(a - b)));
    }
  }

  // The log density but for its constant. `sums` has three rows for each group.
  static L21_INLINE Row density(const Mixture& mixture, Heads heads, const Row* y, bool misfit, Row* sums) {
    Row *weighted = sums, *weights = sums + mixture.groups, *nearest = sums + 2 * mixture.groups;
    const auto freedom = static_cast<float>(mixture.freedom);
    for (Index k = 0; k < mixture.components; ++k) {
      for (Index g = 0, start = 0; g < mixture.groups; start += mixture.group_sizes[g++]) {
        const Row& logit = *heads[Part::kWeights]++;
        const float power = (freedom + static_cast<float>(mixture.group_sizes[g])) / 2;
        Row square, term;
        whiten(heads, y + start, mixture.group_sizes[g], mixture.scales_rows, square, term);
        if (std::isinf(freedom)) {
          L21_EACH(l, kTile) term.at[l] += logit.at[l] - square.at[l] / 2;
        } else {
          L21_EACH(l, kTile) term.at[l] += logit.at[l] - power * log_one_plus(square.at[l] / freedom);
        }
        log_add(weighted[g], term, k == 0);
        log_add(weights[g], logit, k == 0);
        if (k == 0) nearest[g] = square;
        L21_EACH(l, kTile) nearest[g].at[l] = square.at[l] < nearest[g].at[l] ? square.at[l] : nearest[g].at[l];
      }
    }
    Row total{};
    for (Index g = 0; g < mixture.groups; ++g) {
      L21_EACH(l, kTile) total.at[l] += misfit ? nearest[g].at[l] : weighted[g].at[l] - weights[g].at[l];
    }
    return total;
  }

  static L21_INLINE void run(const Mixture& mixture, const Queries& queries, bool misfit, double constant,
                             double* out) {
    Index rows = queries.parameters + queries.features + 3 * mixture.groups;
    for (Index i = 0; i < mixture.layer_count; ++i) rows += mixture.layers[i].outputs;
    thread_local std::vector<Row> scratch;
    if (std::ssize(scratch) < rows) scratch.resize(rows);
    Row *theta = scratch.data(), *y = theta + queries.parameters, *sums = y + queries.features;

    std::int64_t held[kTile];  // the observation now in each lane, which seldom changes
    std::fill_n(held, kTile, -1);
    const Index count = queries.rows * queries.points;
    for (Index start = 0, row = 0, point = 0; start < count; start += kTile) {
      const Index used = std::min(kTile, count - start);
      for (Index l = 0; l < used; ++l) {
        const double* given = queries.theta + (start + l) * queries.parameters;
        for (Index p = 0; p < queries.parameters; ++p) {
          theta[p].at[l] = static_cast<float>((given[p] - queries.centre[p]) / queries.spread[p]);
        }
        if (held[l] != queries.cases[row]) {
          held[l] = queries.cases[row];
          for (Index f = 0; f < queries.features; ++f) y[f].at[l] = queries.y[held[l] * queries.features + f];
        }
        if (++point == queries.points) point = 0, ++row;
      }
      const Row total = density(mixture, forward(mixture, theta, sums + 3 * mixture.groups), y, misfit, sums);
      for (Index l = 0; l < used; ++l) out[start + l] = total.at[l] + constant;
    }
  }
};

double log_normalisation(const Mixture& mixture) {
  const double freedom = mixture.freedom;
  double total = 0;
  for (Index g = 0; g < mixture.groups; ++g) {
    const double half = static_cast<double>(mixture.group_sizes[g]) / 2;
    int sign = 0;  // lgamma itself keeps its sign in a global
    total += std::isinf(freedom) ? -half * std::log(2 * std::numbers::pi)
                                 : lgamma_r(freedom / 2 + half, &sign) - lgamma_r(freedom / 2, &sign) -
                                       half * std::log(freedom * std::numbers::pi);
  }
  return total;
}

L21_VECTORISED void dispatch(const Mixture& mixture, const Queries& queries, bool misfit, double* out) {
  const double constant = misfit ? 0 : log_normalisation(mixture);
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
  if (__builtin_cpu_supports("avx512vl")) return Kernel<Floats16>::run(mixture, queries, misfit, constant, out);
  if (__builtin_cpu_supports("avx2")) return Kernel<Floats8>::run(mixture, queries, misfit, constant, out);
#endif
  Kernel<Floats4>::run(mixture, queries, misfit, constant, out);
}

}  // namespace

bool is_consistent(const Mixture& mixture, Index weight_count, const Queries& queries) {
  Index features = 0, couplings = 0, widths[kParts] = {queries.parameters, -1, -1, -1, -1, -1};
  for (Index g = 0; g < mixture.groups; ++g) {
    const Index size = mixture.group_sizes[g];
    if (size < 1 || size > queries.features) return false;
    features += size, couplings += size * (size - 1) / 2;
  }
  for (const Layer* layer = mixture.layers; layer < mixture.layers + mixture.layer_count; ++layer) {
    const auto part = static_cast<Index>(layer->part);
    if (part < 0 || part >= kParts || layer->outputs < 0 || layer->outputs > weight_count) return false;
    if (layer->inputs != 0 && layer->inputs != (widths[part] < 0 ? widths[0] : widths[part])) return false;
    if (layer->activation == Activation::kResidualSilu && layer->inputs != layer->outputs) return false;
    widths[part] = layer->outputs, weight_count -= (layer->inputs + 1) * layer->outputs;
  }
  const Index k = mixture.components;
  const Index expected[kParts] = {widths[0],    k * mixture.groups, k * features,
                                  k * features, k * features,       k * couplings};
  return k > 0 && weight_count == 0 && features == queries.features && std::ranges::equal(widths, expected);
}

void evaluate(const Mixture& mixture, const Queries& queries, bool misfit, double* out) {
  dispatch(mixture, queries, misfit, out);
}

}  // namespace l21::network
