// Fitting a proposal to weighted walkers: choose the coordinates, then expectation-maximisation.
#pragma once

#include <numeric>
#include <random>

#include "proposal.hpp"

namespace l21 {

inline double TUNE[12] = {1, 0.5, 0.03, 0.1, 1, 3, 1.5, 0, 0.7, 4, 2};

inline void normalise(Numbers& values) {
  const double total = std::reduce(values.begin(), values.end());
  for (double& value : values) value /= total;
}

// Weighted sums of 1, x and x x^T about a centre, in lanes.
struct Moments {
  Index d;
  Numbers lanes, offsets;

  explicit Moments(Index d) : d(d), lanes((d + 1) * (d + 2) / 2 * kLanes), offsets((d + 1) * kPointBlock, 1) {}

  L21_INLINE void add(const double* block, const double* weights, const Numbers& centre) {
    for (Index i = 0; i < d; ++i) {
      const double middle = centre[i];
#pragma omp simd
      for (Index p = 0; p < kPointBlock; ++p) offsets[(i + 1) * kPointBlock + p] = block[i * kPointBlock + p] - middle;
    }
    double* sums = lanes.data();
    for (Index i = 0; i <= d; ++i) {
      double weighted[kPointBlock];
#pragma omp simd
      for (Index p = 0; p < kPointBlock; ++p) weighted[p] = weights[p] * offsets[i * kPointBlock + p];
      for (Index j = 0; j <= i; ++j, sums += kLanes) {
        const double* other = &offsets[j * kPointBlock];
#pragma omp simd
        for (Index l = 0; l < kLanes; ++l) sums[l] += weighted[l] * other[l] + weighted[l + kLanes] * other[l + kLanes];
      }
    }
  }

  // Moves `centre` to the mean, and returns the lower triangle of the covariance.
  Numbers finish(Numbers& centre) const {
    const auto sum = [&](Index i, Index j) {
      const double* first = &lanes[(i * (i + 1) / 2 + j) * kLanes];
      return std::reduce(first, first + kLanes);
    };
    const double inverse = 1 / (sum(0, 0) + 1e-300);
    Numbers shift(d), covariance(d * d);
    for (Index i = 0; i < d; ++i) {
      centre[i] += shift[i] = sum(i + 1, 0) * inverse;
      for (Index j = 0; j <= i; ++j) covariance[i * d + j] = sum(i + 1, j + 1) * inverse - shift[i] * shift[j];
      covariance[i * d + i] = std::max(covariance[i * d + i], 0.);
    }
    return covariance;
  }
};

// The covariance of weighted points. `mean` comes in as a point near them.
L21_VECTORISED inline Numbers covariance_of(const Points& points, const Numbers& weights, Numbers& mean) {
  Moments moments(points.parameters);
  for (Index first = 0; first < points.count; first += kPointBlock) {
    moments.add(points.block(first), &weights[first], mean);
  }
  return moments.finish(mean);
}

// A warp helps at an edge and bends a straight ridge. Each parameter gets one if a single normal then fits better.
inline void choose_coordinates(Proposal& proposal, const Numbers& theta, const Numbers& weights, Index count) {
  const Index d = proposal.support.parameters();
  Points both(count, 2 * d);  // the plain coordinates, then the warped
  Numbers gain(2 * d), mean(2 * d), spread(2 * d);
  for (Index i = 0; i < d; ++i) {
    const Warp warp{proposal.support.low[i], proposal.support.high[i]};
    for (Index p = 0; p < count; ++p) {
      const auto [z, slope] = warp.forward(theta[p * d + i]);
      both.at(p, i) = theta[p * d + i], both.at(p, d + i) = z;
      gain[d + i] += weights[p] * std::log(slope);
    }
    mean[i] = both.at(0, i), mean[d + i] = both.at(0, d + i);
  }
  const Numbers covariance = covariance_of(both, weights, mean);
  for (Index i = 0; i < 2 * d; ++i) {
    spread[i] = std::max(std::sqrt(covariance[i * 2 * d + i]), 1e-15 * std::abs(mean[i]) + 1e-140);
    gain[i] -= std::log(spread[i]) + (i < d ? 0 : 0.003);  // a warp costs time, so it must gain something
  }
  Component normal{.mean = Numbers(d)};
  Numbers correlation(d * d);
  const auto fit = [&](const std::vector<Index>& columns) {
    double total = 0;
    for (Index i = 0; i < d; ++i) {
      total += gain[columns[i]];
      for (Index j = 0; j <= i; ++j) {
        const auto [low, high] = std::minmax(columns[i], columns[j]);
        correlation[i * d + j] = covariance[high * 2 * d + low] / (spread[low] * spread[high]);
      }
    }
    normal.set_scale(correlation);
    return total + std::log(normal.height);
  };
  std::vector<Index> best(d), columns(d);
  std::iota(best.begin(), best.end(), 0);
  for (const Index start : {Index{0}, d}) {
    std::iota(columns.begin(), columns.end(), start);
    double score = fit(columns);
    for (Index& column : columns) {
      column = (column + d) % (2 * d);
      const double flipped = fit(columns);
      if (flipped > score) {
        score = flipped;
      } else {
        column = (column + d) % (2 * d);
      }
    }
    if (score > fit(best)) best = columns;
  }
  for (Index i = 0; i < d; ++i) {
    proposal.warps.push_back(best[i] < d ? Warp{} : Warp{proposal.support.low[i], proposal.support.high[i]});
    proposal.centre.push_back(mean[best[i]]), proposal.spread.push_back(spread[best[i]]);
  }
}

// Round components about the seeds of k-means++ (Arthur and Vassilvitskii 2007), which favours far-off clusters.
L21_VECTORISED inline Components seed_components(const Points& points, const Numbers& weights, Index wanted,
                                                 std::minstd_rand& random) {
  const Index d = points.parameters;
  Components components;
  Numbers nearest(points.padded(), 1e100), cumulative(points.padded());
  std::partial_sum(weights.begin(), weights.end(), cumulative.begin());
  do {
    const double level = std::uniform_real_distribution(0., cumulative.back())(random);
    const Index seed = std::lower_bound(cumulative.begin(), cumulative.end(), level) - cumulative.begin();
    Component& component = components.emplace_back(Component{.weight = 1, .mean = Numbers(d)});
    for (Index i = 0; i < d; ++i) component.mean[i] = points.at(seed, i);
    double total = 0;
    for (Index first = 0; first < points.count; first += kPointBlock) {
      double squared[kPointBlock] = {};
      for (Index i = 0; i < d; ++i) {
        for (Index p = 0; p < kPointBlock; ++p) {
          const double offset = points.block(first)[i * kPointBlock + p] - component.mean[i];
          squared[p] += offset * offset;
        }
      }
      for (Index p = 0; p < kPointBlock; ++p) {
        nearest[first + p] = std::min(nearest[first + p], squared[p]);
        cumulative[first + p] = total += weights[first + p] * nearest[first + p];
      }
    }
  } while (std::ssize(components) < wanted && cumulative.back() > 0);
  Numbers scale(d * d);
  for (Index i = 0; i < d; ++i) scale[i * d + i] = 0.3 * cumulative.back() / d;
  for (Component& component : components) component.set_scale(scale);
  return components;
}

// One step of expectation-maximisation for Student-t components (Kent, Tyler and Vardi 1994). The weights sum to 1 and
// stand for `effective` points. Returns the mean log density before the step.
L21_VECTORISED inline double improve(Components& components, const Points& points, const Numbers& weights,
                                     double effective, bool keep_shapes) {
  const Index d = points.parameters, size = components.size();
  std::vector<Moments> moments(size, Moments(d));
  Numbers density(size * kPointBlock), closeness(density), shares(density), whitened(d * kPointBlock);
  double score = 0;
  for (Index first = 0; first < points.count; first += kPointBlock) {
    double total[kPointBlock], pull[kPointBlock];
    std::fill_n(total, kPointBlock, 1e-300);
    for (Index k = 0; k < size; ++k) {
      components[k].evaluate(points.block(first), whitened.data(), &density[k * kPointBlock],
                             &closeness[k * kPointBlock]);
      for (Index p = 0; p < kPointBlock; ++p) total[p] += density[k * kPointBlock + p];
    }
    for (Index p = 0; p < kPointBlock; ++p) score += weights[first + p] * std::log(total[p]);
    for (Index p = 0; p < kPointBlock; ++p) total[p] = weights[first + p] / total[p];
    for (Index k = 0; k < size; ++k) {
#pragma omp simd
      for (Index p = 0; p < kPointBlock; ++p) {
        const double share = density[k * kPointBlock + p] * total[p];
        shares[k * kPointBlock + p] += share;
        pull[p] = share * closeness[k * kPointBlock + p];
      }
      moments[k].add(points.block(first), pull, components[k].mean);
    }
  }
  std::vector<Numbers> scales;
  Numbers pooled(d * d);
  for (Index k = 0; k < size; ++k) {
    components[k].weight = std::reduce(&shares[k * kPointBlock], &shares[k * kPointBlock] + kPointBlock);
    scales.push_back(moments[k].finish(components[k].mean));
    for (Index i = 0; i < d * d; ++i) pooled[i] += components[k].weight * scales[k][i];
  }
  for (Index k = 0; k < size; ++k) {
    // A component with too few points borrows the others' shape. This fades fast, or it would blur a thin ridge.
    const double plenty = components[k].weight * effective / (2 * d + 2), borrowed = 1 / (1 + plenty * plenty * plenty);
    const Numbers lender = keep_shapes ? components[k].scale : pooled;
    for (Index i = 0; i < d * d; ++i) scales[k][i] += borrowed * (lender[i] - scales[k][i]);
    components[k].set_scale(scales[k]);
  }
  return score;
}

// Mixtures of more and more components, up to `most`, and the best of them by Akaike's criterion.
inline Components choose_components(const Points& points, const Numbers& weights, double effective, Index most,
                                    std::minstd_rand& random) {
  const double cost = TUNE[0] * (points.parameters + 1) * (points.parameters + 2) / (2 * effective);
  most = std::clamp<Index>(0.5 / cost, std::min<Index>(most, 3), most);
  Components best;
  double best_score = -INFINITY;
  for (Index size = 1;; size = std::min(size == 1 ? 3 : 2 * size, most)) {
    Components components = seed_components(points, weights, size, random);
    double score = -INFINITY;
    for (Index step = 0; step < 30; ++step) {
      const double before = std::exchange(score, improve(components, points, weights, effective, false));
      if (step > 1 && score - before < 0.004) break;
    }
    score -= cost * size;
    const bool worthwhile = score > best_score + 0.02;
    if (worthwhile || best.empty()) best = components, best_score = score;
    if (size == most || (!worthwhile && size > 3)) return best;
  }
}

// A small copy of the component that is nearest to one point, centred on that point.
inline Component patch_at(const Components& components, const Points& points, Index point, double weight) {
  const Index d = points.parameters;
  Component patch{.weight = weight, .mean = Numbers(d)};
  for (Index i = 0; i < d; ++i) patch.mean[i] = points.at(point, i);
  Numbers whitened(d * kPointBlock), scale = components[0].scale;
  double density[kPointBlock], closeness[kPointBlock], highest = 0;
  const Index lane = point % kPointBlock;
  for (const Component& component : components) {
    component.evaluate(points.block(point - lane), whitened.data(), density, closeness);
    if (density[lane] > highest) highest = density[lane], scale = component.scale;
  }
  for (double& entry : scale) entry *= TUNE[8];
  patch.set_scale(scale);
  return patch;
}

// Walkers stick where the proposal falls short of the target: in tails, and in modes that hold too few of them to earn
// a component. So put new components at the worst places, and lean the whole fit towards the shortfall.
inline void cover(Components& components, const Points& points, const Numbers& weights, const Numbers& log_target,
                  double effective, std::minstd_rand&) {
  Numbers ratio(points.count), leaning(weights.size()), density;
  Index patches = TUNE[9] + components.size() / 2;
  for (Index step = 0; step < TUNE[5]; ++step) {
    density = mixture_density(components, points);
    double typical = 0;
    for (Index p = 0; p < points.count; ++p) typical += weights[p] * (ratio[p] = log_target[p] - std::log(density[p]));
    for (double& value : ratio) value = std::exp(std::min(value - typical, 300.));
    for (; step > 0 && patches > 0; --patches) {
      const Index worst = std::max_element(ratio.begin(), ratio.end()) - ratio.begin();
      if (ratio[worst] < std::exp(TUNE[6])) break;
      components.push_back(patch_at(components, points, worst, TUNE[10] / effective));
      const Numbers added = mixture_density({components.back()}, points);
      for (Index p = 0; p < points.count; ++p) ratio[p] *= density[p] / (density[p] + added[p]), density[p] += added[p];
      ratio[worst] = 1;
    }
    for (Index p = 0; p < points.count; ++p) leaning[p] = weights[p] * std::sqrt(std::clamp(ratio[p], 0.05, 20.));
    normalise(leaning);
    improve(components, points, leaning, effective, true);
  }
}

// A proposal for the walkers theta (count, parameters), of at most `most` components and a broad one.
// `log_target` is the log density that they were drawn from, to within a constant.
inline Proposal fit_proposal(const Support& support, const double* theta, const double* given_weights,
                             const double* log_target, Index count, Index most, std::uint64_t key) {
  const Index d = support.parameters();
  // Copies of one walker are one point of greater weight, not more evidence.
  std::vector<std::pair<double, Index>> order;
  for (Index p = 0; p < count; ++p) {
    if (given_weights[p] > 0) order.emplace_back(theta[p * d], p);
  }
  std::sort(order.begin(), order.end());
  Numbers distinct, weights, target;
  for (const auto& [_, p] : order) {
    if (weights.empty() || !std::equal(distinct.end() - d, distinct.end(), theta + p * d)) {
      distinct.insert(distinct.end(), theta + p * d, theta + (p + 1) * d);
      weights.push_back(0), target.push_back(log_target[p]);
    }
    weights.back() += given_weights[p];
  }
  count = weights.size();
  weights.resize(Points(count, 0).padded());
  normalise(weights);
  const double effective = 1 / std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.);

  Proposal proposal{.support = support};
  choose_coordinates(proposal, distinct, weights, count);
  Numbers log_jacobian(count);
  const Points points = proposal.coordinates(distinct.data(), count, log_jacobian.data());
  std::minstd_rand random(key);
  Components components = choose_components(points, weights, effective, most, random);

  for (Index p = 0; p < count; ++p) target[p] -= log_jacobian[p];
  cover(components, points, weights, target, effective, random);

  // Floors under the weights keep small modes alive, and a broad component reaches what the walkers missed.
  Component broad{.weight = TUNE[2], .mean = Numbers(d)};
  Numbers scale = covariance_of(points, weights, broad.mean);
  for (double& entry : scale) entry *= 2;
  broad.set_scale(scale);
  double total = broad.weight;
  for (Component& component : components) {
    const double widening = 1 + TUNE[4] * std::min(0.2, d / (component.weight * effective + 1));
    for (double& entry : scale = component.scale) entry *= widening * widening;
    component.set_scale(scale);
    total += component.weight += TUNE[3] / components.size();
  }
  components.push_back(broad);
  for (Component& component : components) component.weight /= total;
  proposal.components = components;
  return proposal;
}

}  // namespace l21
