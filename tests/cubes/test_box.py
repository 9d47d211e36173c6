import numpy as np
import pytest
from astropy import units
from astropy.cosmology import FlatLambdaCDM
from astropy.cosmology.units import littleh

import l21


def test_distances_and_expansion_agree_with_astropy():
    box, cosmology, z = l21.Box(h=0.7, omega_m=0.3), FlatLambdaCDM(70, 0.3), np.array([0.1, 8, 35])
    np.testing.assert_allclose(box.comoving_distance(z), cosmology.comoving_distance(z).value * 0.7, rtol=1e-8)
    np.testing.assert_allclose(box.expansion_rate(z), cosmology.efunc(z))


def test_astropy_lengths_are_converted_once():
    assert l21.Box(0.3 * units.Gpc, h=0.7).size == pytest.approx([210] * 3)
    assert l21.Box([1, 2, 3] * units.Mpc / littleh, (4, 5, 6)) == l21.Box((1, 2, 3), np.array([4, 5, 6]))
    assert l21.Box(300 * units.Mpc, h=0.7).with_cells(8).size == pytest.approx([210] * 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": -1}, "size must be a positive"),
        ({"size": 3 * units.kg}, "must be a length"),
        ({"cells": 3.5}, "whole number"),
        ({"cells": (3, 4)}, "one value or three"),
        ({"h": 67.8}, "100 km/s/Mpc"),
    ],
)
def test_a_bad_box_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(l21.InputError, match=cause):
        l21.Box(**arguments)
