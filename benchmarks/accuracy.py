"""How close the default posteriors come to exact ones, and how much they learn from a small suite.

python benchmarks/accuracy.py known [--skewed] [--realisations 100] [--cases 4000]
python benchmarks/accuracy.py suite 21cmfast-suite.h5 [--folds 10]
"""

import argparse

import known_likelihood
import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_t

import l21

STATISTICS = ["power", "lmoments"]


def exact_log_posterior(theta, x, draws, skewed, generator, points=2000):
    """The evidence is importance sampled around `draws`. Its error raises the result, which counts against l21."""
    proposal = multivariate_t(draws.mean(axis=0), 1.2 * np.cov(draws.T), df=4)
    tried = proposal.rvs(points, random_state=generator)
    tried = tried[known_likelihood.PRIOR.contains(tried)]
    weights = known_likelihood.log_likelihood(tried, x, skewed) - proposal.logpdf(tried)
    return known_likelihood.log_likelihood(theta[None], x, skewed)[0] - logsumexp(weights) + np.log(points)


def known(options):
    model = l21.train(known_likelihood.simulate(9000, options.realisations, 1, options.skewed), seed=options.seed)
    test = known_likelihood.simulate(options.cases, 1, 2, options.skewed)
    result = l21.evaluate(model, test, seed=options.seed)
    generator = np.random.default_rng(options.seed)
    cases = zip(test.theta, result.posterior.x, result.posterior.samples, strict=True)
    gaps = np.array([exact_log_posterior(*case, options.skewed, generator) for case in cases]) - result.log_posterior
    print(f"9000 simulations x {options.realisations} realisations, {model.settings['training']['form']} form")
    print(f"short of the exact log posterior by {gaps.mean():.3f} +- {gaps.std() / len(gaps) ** 0.5:.3f} nat (0.2)")
    describe(result, "bias under 0.1, width within 7%")


def suite(options):
    """Cross-validation, in which the test rows have noise of another seed."""
    cubes = l21.load(options.path)
    tests = l21.summarize(cubes, STATISTICS, telescope=l21.Telescope(), realisations=1, seed=options.seed + 1)
    fold_of = np.random.default_rng(options.seed).permutation(len(tests)) % options.folds
    for realisations, target in ((100, "7.0 nat, towards 7.7"), (1, "5.5 nat")):
        table = l21.summarize(
            cubes, STATISTICS, telescope=l21.Telescope(), realisations=realisations, seed=options.seed
        )
        parts = []
        for fold in range(options.folds):
            model = l21.train(table.subset(fold_of != fold), seed=options.seed + fold)
            parts.append(l21.evaluate(model, tests.subset(fold_of == fold), seed=options.seed + fold))
        result = type(parts[0])(
            type(parts[0].posterior).concatenate([part.posterior for part in parts]),
            np.concatenate([part.truths for part in parts]),
            np.concatenate([part.log_posterior for part in parts]),
        )
        print(f"{np.count_nonzero(fold_of != 0)} simulations x {realisations} realisations")
        describe(result, f"{target}, width within 12%")


def describe(result, targets):
    calibration = result.calibration
    print(f"{len(result)} cases: {result.information:.2f} +- {result.information_error:.2f} nat of information")
    print(f"bias {calibration.bias.round(3)}, width {calibration.width.round(3)}: {calibration.verdict}")
    print(f"targets: {targets}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("known"), commands.add_parser("suite")
    first.add_argument("--skewed", action="store_true")
    first.add_argument("--realisations", type=int, default=100)
    first.add_argument("--cases", type=int, default=4000)
    first.set_defaults(run=known)
    second.add_argument("path")
    second.add_argument("--folds", type=int, default=10)
    second.set_defaults(run=suite)
    arguments = parser.parse_args()
    arguments.run(arguments)
