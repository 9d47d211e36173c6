import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import l21

BOX = l21.Box((70, 70, 140), (4, 4, 8), h=0.7, omega_m=0.3)
STARS = l21.Prior({"F_STAR10": (-2, -1)})


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "stand_in")
    monkeypatch.setitem(sys.modules, "py21cmfast", None)  # so that the real one, if loaded, is put back
    del sys.modules["py21cmfast"]


def test_21cmfast_gets_its_own_units_a_fresh_process_and_leaves_no_files(stand_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    prior = l21.Prior({"F_STAR10": (-2, -1), "log10_L_X": (39, 41), "log10_NU_X_THRESH": (2, 3)})
    options = {"seed": 1, "prior": prior, "box": BOX, "redshifts": [5, 12, 8], "inputs": {"ZPRIME_STEP_FACTOR": 1.1}}
    suite = l21.simulate("21cmfast", 3, threads=1, **options)
    for (stars, xrays, threshold), cubes in zip(suite.theta, suite.cubes, strict=True):
        expected = [[redshift, 1, 5, 100, 0.7, 0.3, stars, xrays, 10**threshold] for redshift in (5, 12, 8)]
        np.testing.assert_allclose(cubes.reshape(3, -1)[:, :9], expected, rtol=1e-6)
    assert len(np.unique(suite.cubes[:, 0, -1, -1, -1])) == 3
    assert suite.settings["simulation"]["inputs"] == {"USE_TS_FLUCT": True, "ZPRIME_STEP_FACTOR": 1.1}
    np.testing.assert_array_equal(l21.simulate("21cmfast", 3, threads=2, **options).cubes, suite.cubes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("value", "message"), [(0.25, "did not converge"), (0.75, "status -9")])
def test_a_run_that_fails_or_dies_is_reported_with_its_parameters(stand_in, value, message):
    with pytest.raises(l21.InputError, match=f"(?s)t_STAR={value}.*{message}"):
        l21.simulate("21cmfast", theta=[[value]], prior=l21.Prior({"t_STAR": (0, 1)}), box=BOX)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": None}, "needs a prior"),
        ({"prior": l21.Prior({"F_STAR1O": (-2, -1)})}, "Did you mean 'F_STAR10'"),
        ({"inputs": {"USE_TS_FLUX": True}}, "Did you mean 'USE_TS_FLUCT'"),
        ({"inputs": {"BOX_LEN": 300}}, "set by the box"),
        ({"inputs": {"F_STAR10": -1}}, "more than once"),
        ({"inputs": {"L_X": 1e40}}, "should be 40"),
        ({"inputs": ["L_X"]}, "must be a dict"),
        ({"prior": l21.Prior({"F_STAR10": (0.01, 0.1)})}, "as its log10"),
        ({"prior": l21.Prior({"t_STAR": (1, 2)})}, "refuses these settings: t_STAR"),
        ({"prior": l21.Prior({"L_X": (39, 41)}), "template": "simple"}, "L_X has no effect"),
        ({"box": l21.Box((100, 100, 200), 8)}, "cubic cells"),
    ],
)
def test_mistakes_are_refused_before_any_run(stand_in, options, message):
    with pytest.raises(l21.InputError, match=message):
        l21.simulate("21cmfast", 2, seed=1, **{"prior": STARS, **options})


def test_without_21cmfast_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "py21cmfast", None)
    with pytest.raises(l21.InputError, match="pip install 21cmFAST"):
        l21.simulate("21cmfast", 1, prior=STARS)


@pytest.mark.skipif(importlib.util.find_spec("py21cmfast") is None, reason="21cmFAST is not installed")
def test_the_real_21cmfast_gives_the_saturated_signal_until_its_stars_ionise_the_gas():
    options = {"prior": STARS, "box": l21.Box(64, 16), "redshifts": [8, 15], "template": "simple", "threads": 1}
    suite = l21.simulate("21cmfast", theta=[[-2.9], [-1]], seed=1, **options)
    faint, bright = suite.cubes.mean(axis=(2, 3, 4))
    np.testing.assert_allclose(faint, [l21.brightness_temperature(0, 0, np.inf, np.inf, z) for z in (8, 15)], rtol=0.06)
    assert bright[0] < 0.6 * faint[0]
