"""Training an ensemble on a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from l21.core.streams import resolve_seed, stream
from l21.core.table import Table
from l21.estimators.features import Groups, group_labels
from l21.estimators.model import Model
from l21.estimators.scaling import fit_scaling


def train(
    table: Table,
    statistics: str | Sequence[str] | None = None,
    *,
    target: str = "likelihood",
    density: str = "mixture",
    members: int = 5,
    components: int = 2,
    groups: Groups = None,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
) -> Model:
    """An ensemble of Gaussian likelihoods with diagonal covariance in whitened features."""
    import tensorflow as tf
    from keras import ops

    seed, names = resolve_seed(seed), table.check_names(statistics)
    shapes = {name: table.shapes[name] for name in names}
    x = table.features(names, realisations=slice(32))
    centre, spread = table.theta.mean(0), table.theta.std(0)
    theta = ((table.theta - centre) / spread).astype(np.float32)
    scaling = fit_scaling(theta, x, shapes, table.scalings, group_labels(shapes, groups))
    y = scaling(x)
    size = y.std((0, 1))

    def loss(w: Any, theta: Any, y: Any) -> Any:
        h = ops.tanh(ops.tanh(theta @ w[0] + w[1]) @ w[2] + w[3])
        mean, scale = ops.split(h @ w[4] + w[5], 2, axis=-1)
        return ops.mean(ops.sum(0.5 * ((y - mean * size) * ops.exp(scale)) ** 2 - scale, axis=-1))

    @tf.function(jit_compile=True)
    def run(w: Any, m: Any, v: Any, thetas: Any, ys: Any, rate: Any) -> Any:
        for i in tf.range(len(thetas)):
            g = tf.gradients(loss(w, thetas[i], ys[i]), w)
            m = [0.9 * a + 0.1 * b for a, b in zip(m, g, strict=True)]
            v = [0.99 * a + 0.01 * b * b for a, b in zip(v, g, strict=True)]
            w = [a - rate * b / (ops.sqrt(c) + 1e-8) for a, b, c in zip(w, m, v, strict=True)]
        return w, m, v

    trained, history = [], []
    for member in range(members):
        generator = stream(seed, "member", member)
        held_out, rest = np.split(generator.permutation(len(y)), [max(1, len(y) // 10)])
        w = []
        for a, b, gain in [(len(centre), 32, 1), (32, 32, 1), (32, 2 * len(size), 0)]:
            w += [np.float32(gain * generator.normal(size=(a, b)) / a**0.5), np.zeros(b, np.float32)]
        m = v = [0 * a for a in w]
        log = []
        for chunk in range(10):
            rows = generator.choice(rest, (200, 64))
            batch = y[rows, generator.integers(y.shape[1], size=rows.shape)]
            w, m, v = run(w, m, v, theta[rows], batch, np.array(1e-2 * (1 - chunk / 10), np.float32))
            log.append([200 * (chunk + 1), *(float(loss(w, theta[part], y[part, 0])) for part in (rest, held_out))])
        weights = dict(zip(["w0", "b0", "w1", "b1", "w2", "b2"], map(np.asarray, w), strict=True))
        trained.append(weights | {"centre": centre, "spread": spread, "size": size})
        history.append(dict(zip(["step", "training", "validation"], np.array(log).T, strict=True)))
    settings = {"statistics": names, "members": members, "seed": seed}
    return Model(table.prior, shapes, scaling, trained, history, table.settings | {"training": settings})
