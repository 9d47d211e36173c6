"""Enough of 21cmFAST 4's interface to test l21 without it. Its cubes carry the inputs that reached it."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np

__version__ = "4.1.1"
OutputCache = Path
runs_in_this_process = []


def logtransformer(value):
    return 10**value


def group(*plain, logarithms=()):
    fields = [SimpleNamespace(alias=name, metadata={}) for name in plain]
    fields += [SimpleNamespace(alias=name, metadata={"transformer": logtransformer}) for name in logarithms]
    return SimpleNamespace(__attrs_attrs__=fields)


AstroParams = group("NU_X_THRESH", "t_STAR", logarithms=("F_STAR10", "L_X"))
CosmoParams = group("hlittle", "OMm")
SimulationOptions = group("HII_DIM", "BOX_LEN", "NON_CUBIC_FACTOR", "ZPRIME_STEP_FACTOR")
MatterOptions = group()
AstroOptions = group("USE_TS_FLUCT")


class InputParameters(SimpleNamespace):
    @classmethod
    def from_template(cls, name, random_seed, **values):
        if values.get("t_STAR", 0) > 1:
            raise ValueError("t_STAR must be between 0 and 1")
        options = SimpleNamespace(USE_TS_FLUCT=values.get("USE_TS_FLUCT", False), USE_MINI_HALOS=False)
        return cls(seed=random_seed, values=values, astro_options=options, node_redshifts=(35, 5.5))

    def with_logspaced_redshifts(self, zmin):
        return InputParameters(**{**vars(self), "node_redshifts": (35, zmin)})


def run_coeval(*, inputs, out_redshifts, cache, write):
    values = inputs.values
    print("chatter")
    (cache / "wisdom").touch()
    if values.get("t_STAR") == 0.25:
        raise RuntimeError("the table did not converge")
    if values.get("t_STAR") == 0.75:
        os.kill(os.getpid(), signal.SIGKILL)
    runs_in_this_process.append(inputs)
    side = values["HII_DIM"]
    for redshift in sorted(out_redshifts, reverse=True):
        cube = np.random.default_rng(inputs.seed).random((side, side, int(side * values["NON_CUBIC_FACTOR"])))
        given = [values.get(name, 0) for name in ("BOX_LEN", "hlittle", "OMm", "F_STAR10", "L_X", "NU_X_THRESH")]
        cube.flat[:9] = [redshift, len(runs_in_this_process), min(inputs.node_redshifts), *given]
        yield SimpleNamespace(redshift=redshift, brightness_temp=cube)
