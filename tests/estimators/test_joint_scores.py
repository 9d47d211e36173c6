import numpy as np
import pytest

import l21
from l21.estimators.backend import ops


def hierarchy(count, realisations):
    """z ~ N(mean, 1) and x ~ N(z, width^2), with the exact scores."""
    generator = np.random.default_rng(1)
    theta = generator.uniform([-1, 0.5], [1, 2], (count, 2))
    z = theta[:, :1] + generator.standard_normal((count, realisations))
    noise = generator.standard_normal(z.shape)
    return theta, z + theta[:, 1:] * noise, z, np.stack([z - theta[:, :1], (noise**2 - 1) / theta[:, 1:]], axis=-1)


def joint(log):
    return lambda theta, x, z: -((z - theta[:, :1]) ** 2 + ((x - z) / theta[:, 1:]) ** 2) / 2 - log(theta[:, 1:])


@pytest.mark.parametrize(("method", "log"), [("autodiff", ops.log), ("differences", np.log)])
def test_scores_are_the_exact_ones_with_and_without_realisations(method, log):
    theta, x, z, exact = hierarchy(50, 3)
    assert np.allclose(l21.joint_scores(joint(log), theta, x, z, method=method, batch=20), exact, atol=1e-6)
    single = l21.joint_scores(lambda *rows: joint(log)(*rows)[:, 0], theta, x, z, method=method)
    assert np.allclose(single, exact[:, 0], atol=1e-6)


def test_scores_average_to_zero_and_fit_a_table():
    theta, x, z, _ = hierarchy(20_000, 1)
    scores = l21.joint_scores(joint(ops.log), theta, x, z)
    table = l21.Table(theta, {"x": x}, prior=l21.Prior({"mean": (-1, 1), "width": (0.5, 2)}), scores=scores)
    assert (np.abs(table.scores.mean(axis=0)) < 4 * table.scores.std(axis=0) / np.sqrt(len(table))).all()


def test_a_gradient_partly_lost_in_numpy_is_refused():
    theta, x, z, _ = hierarchy(50, 1)
    with pytest.raises(l21.InputError, match="parameter 1 disagrees"):
        l21.joint_scores(joint(np.log), theta, x, z)


@pytest.mark.parametrize(
    ("log_density", "x", "message"),
    [
        (lambda theta, x: ops.sum(theta * x), np.ones((3, 1)), "must give shape"),
        (lambda theta, x: np.sum(theta * x, axis=1), np.ones((3, 1)), "method='differences'"),
        (lambda theta, x: ops.sqrt(theta - x), np.ones((3, 1)), "must be finite"),
        (lambda theta, x: theta * x, np.ones((2, 1)), "a row for each of 3"),
        ("density", np.ones((3, 1)), "must be a function"),
    ],
)
def test_bad_input_is_refused(log_density, x, message):
    with pytest.raises(l21.InputError, match=message):
        l21.joint_scores(log_density, np.ones((3, 1)), x)
