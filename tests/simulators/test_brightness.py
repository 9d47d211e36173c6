import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import l21


def textbook_saturated(redshift, box):
    """Furlanetto, Oh and Briggs (2006), to its two figures."""
    return 27 * (0.0223 / 0.023) * np.sqrt(0.15 / (box.omega_m * box.h**2) * (1 + redshift) / 10)


@pytest.mark.parametrize("box", [l21.Box(), l21.Box(h=0.75, omega_m=0.35)])
@pytest.mark.parametrize("redshift", [6, 10, 30])
def test_hot_coupled_gas_gives_the_saturated_signal(redshift, box):
    signal = l21.brightness_temperature([0, 1, -1], [0, 0.25, 0], np.inf, np.inf, redshift, box=box)
    np.testing.assert_allclose(signal, textbook_saturated(redshift, box) * np.array([1, 1.5, 0]), rtol=0.015)


def test_unheated_coupled_gas_at_redshift_17_absorbs_about_210_millikelvin():
    assert l21.brightness_temperature(0, 0, 6.9, np.inf, 17) == pytest.approx(-210, rel=0.03)


def test_collisions_alone_give_the_dark_ages_their_trough_of_40_millikelvin():
    assert l21.brightness_temperature(0, 0, 133, 0, 85) == pytest.approx(-40, rel=0.1)


def test_a_coupling_of_one_gives_half_the_signal():
    half, full = l21.brightness_temperature(0, 0, 15, [1, np.inf], 9)
    assert half == pytest.approx(full / 2, rel=0.005)


@given(st.floats(-0.99, 100), st.floats(0, 0.99), st.floats(0.5, 1e6), st.floats(0.01, 1e6), st.floats(5, 50))
def test_gas_emits_if_it_is_warmer_than_the_cmb_and_never_beyond_saturation(contrast, ionised, kelvin, coupling, z):
    signal = l21.brightness_temperature(contrast, ionised, kelvin, coupling, z)
    assert signal * (kelvin - 2.7255 * (1 + z)) >= 0
    assert signal <= l21.brightness_temperature(contrast, ionised, np.inf, np.inf, z)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1.5, 0, 10, 1, 9), "overdensity"),
        ((0, 1.5, 10, 1, 9), "ionised_fraction"),
        ((0, 0, 0, 1, 9), "temperature"),
        ((0, 0, 10, np.nan, 9), "coupling"),
        ((0, 0, 10, 1, -2), "redshift"),
        (([0, 0], [0, 0, 0], 10, 1, 9), "broadcast"),
    ],
)
def test_impossible_gas_is_refused(arguments, message):
    with pytest.raises(l21.InputError, match=message):
        l21.brightness_temperature(*arguments)
