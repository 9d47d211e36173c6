import numpy as np
import pytest

from l21.sampling.convergence import judge

SHAPE = (16, 1, 1000, 2)  # steps, members, walkers, parameters


def autoregressive(correlation, seed=1):
    chains = np.random.default_rng(seed).normal(size=SHAPE)
    for step in range(1, len(chains)):
        chains[step] = correlation * chains[step - 1] + np.sqrt(1 - correlation**2) * chains[step]
    return chains


@pytest.mark.parametrize("correlation", [0, 0.3, 0.7])
def test_the_effective_share_is_that_of_theory(correlation):
    quality = judge(autoregressive(correlation))
    assert quality.effective_share == pytest.approx((1 - correlation) / (1 + correlation), rel=0.15)
    assert quality.converged == (correlation == 0)


def test_heavy_tails_and_units_change_nothing():
    chains = autoregressive(0.3)
    assert judge(1e9 * np.sinh(3 * chains)) == judge(chains)


@pytest.mark.parametrize("frozen", [np.zeros(SHAPE), np.broadcast_to(autoregressive(0)[0], SHAPE)])
def test_frozen_walkers_count_for_almost_nothing(frozen):
    assert judge(frozen).effective_share < 0.001


@pytest.mark.parametrize(("shift", "stretch"), [(0.4, 1), (0, 1.5)])
@pytest.mark.parametrize("part", [np.s_[:, :, ::2], np.s_[:8]], ids=["populations", "halves"])
def test_rhat_sees_a_difference_in_centre_or_spread(shift, stretch, part):
    chains = autoregressive(0)
    assert judge(chains).rhat < 1.001
    chains[part][..., 1] = stretch * chains[part][..., 1] + shift
    assert judge(chains).rhat > 1.01 and not judge(chains).converged


def test_members_may_differ():
    chains = np.concatenate([autoregressive(0), autoregressive(0, seed=2) + 10], axis=1)
    assert judge(chains).converged
