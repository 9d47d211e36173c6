"""What a 5% error in the noise level does to posteriors, with and without `Telescope(uncertainty=0.05)` in training.

python benchmarks/noise_level.py
"""

import warnings

import numpy as np

import l21


def main():
    suite, test = l21.simulate("semi-numerical", 2600, seed=1).split(test=600, seed=1)
    tests = {
        level: l21.summarize(test, telescope=l21.Telescope(hours=100 / level**2), realisations=1, seed=2)
        for level in (1.0, 1.05)
    }
    print("| training | noise level | nats | largest bias, sigma | widths |\n|---|---|---|---|---|")
    for uncertainty in (0, 0.05):
        table = l21.summarize(suite, telescope=l21.Telescope(uncertainty=uncertainty), realisations=64, seed=1)
        model = l21.train(table, seed=1)
        for level, observed in tests.items():
            with warnings.catch_warnings(action="ignore"):
                result = l21.evaluate(model, observed, seed=1, draws=400)
            bias, width = np.abs(result.calibration.bias).max(), result.calibration.width
            cells = [f"{result.information:.2f} ± {result.information_error:.2f}", f"{bias:.2f}"]
            print(f"| {uncertainty=} | {level} | {' | '.join(cells)} | {width.min():.2f} to {width.max():.2f} |")


if __name__ == "__main__":
    main()
