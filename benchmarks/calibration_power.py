"""How often `l21.calibrate` passes an exact posterior and catches a faulty one: python benchmarks/calibration_power.py

Five correlated Gaussian parameters, in units from 1e-6 to 1e8, are seen through 30 noisy features, so the exact
posterior is known. Every trial has fresh truths, observations and draws.
"""

import argparse

import timing

# isort: split
import numpy as np
from scipy import stats

import l21

UNITS = np.array([1e-6, 1e-2, 1, 1e3, 1e8])
FEATURES = 30
ALL, ONE = slice(None), slice(2, 3)
FAULTS = {
    "bias of 0.2 sigma, all parameters": {"columns": ALL, "bias": 0.2},
    "bias of 0.2 sigma, one parameter": {"columns": ONE, "bias": 0.2},
    "15% too wide, all parameters": {"columns": ALL, "width": 1.15},
    "15% too wide, one parameter": {"columns": ONE, "width": 1.15},
    "15% too narrow, all parameters": {"columns": ALL, "width": 0.85},
    "15% too narrow, one parameter": {"columns": ONE, "width": 0.85},
    "equal to the prior, all parameters": {"columns": ALL, "prior": True},
    "equal to the prior, one parameter": {"columns": ONE, "prior": True},
    "correlations left out": {"columns": ALL, "uncorrelated": True},
}


def verdict(generator, cases, draws, columns=ALL, bias=0.0, width=1.0, prior=False, uncorrelated=False):
    """The verdict on one set of posteriors, with a fault planted in `columns`."""
    response = 0.4 * generator.standard_normal((5, FEATURES)) + 0.3 * generator.standard_normal(FEATURES)
    covariance = np.linalg.inv(np.eye(5) + response @ response.T)
    truths = generator.standard_normal((cases, 5))
    x = truths @ response + generator.standard_normal((cases, FEATURES))
    sigma = np.sqrt(np.diag(covariance))
    scatter = generator.standard_normal((cases, draws, 5))
    scatter = scatter * sigma if uncorrelated else scatter @ np.linalg.cholesky(covariance).T
    scatter[..., columns] = width * scatter[..., columns] + bias * sigma[columns]
    samples = (x @ response.T @ covariance)[:, None] + scatter
    if prior:
        samples[..., columns] = generator.standard_normal(samples[..., columns].shape)
    return l21.calibrate(samples * UNITS, truths * UNITS, x=x).verdict


def report(name, wanted, target, verdicts):
    count, trials = verdicts.count(wanted), len(verdicts)
    low, high = stats.binomtest(count, trials).proportion_ci()
    outcome = "met" if count >= target * trials else "MISSED"
    rate = f"{wanted} {count} of {trials}, {count / trials:.1%}"
    print(f"| {name} | {rate} | {low:.1%} to {high:.1%} | {target:.0%}: {outcome} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=900)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--exact", type=int, default=2000, help="trials of the exact posterior")
    parser.add_argument("--faulty", type=int, default=100, help="trials of each fault")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    generator, size = np.random.default_rng(options.seed), (options.cases, options.draws)
    print(f"\n## Calibration of {size[0]} cases with {size[1]} draws\n\n{timing.hardware()}\n")
    print("| posterior | verdict | 95% interval | target |\n|---|---|---|---|")
    report("exact", "passed", 0.99, [verdict(generator, *size) for _ in range(options.exact)])
    for name, fault in FAULTS.items():
        report(name, "failed", 0.9, [verdict(generator, *size, **fault) for _ in range(options.faulty)])


if __name__ == "__main__":
    main()
