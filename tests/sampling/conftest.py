import numpy as np
import pytest

import l21


@pytest.fixture(scope="session")
def cube():
    """A flat prior with the same range for each of so many parameters."""
    return lambda parameters, low=0.0, high=1.0: l21.Prior({f"p{i}": (low, high) for i in range(parameters)})


@pytest.fixture(scope="session")
def log_normal():
    """The log density of independent normals, summed over the last axis."""

    def density(theta, mean, deviation):
        return (-0.5 * ((theta - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))).sum(axis=-1)

    return density


@pytest.fixture(scope="session")
def two_modes(log_normal):
    """Weights 0.8 and 0.2, 30 deviations apart in five dimensions, the lighter mode `ratio` times as wide."""

    def build(ratio):
        centre = 15 / np.sqrt(5)
        return lambda theta: np.logaddexp(
            np.log(0.8) + log_normal(theta, -centre, 1), np.log(0.2) + log_normal(theta, centre, ratio)
        )

    return build
