"""One run of 21cmFAST. `python -m l21.simulators.cmfast_run FOLDER` reads FOLDER/job.json and writes cubes.npy."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from l21.core.checks import Array

JOB, RESULT = "job.json", "cubes.npy"


def build_inputs(template: str | list[str], values: dict[str, Any], seed: int, redshifts: list[float]) -> Any:
    """21cmFAST's InputParameters, with steps that reach the lowest redshift."""
    import py21cmfast

    inputs = py21cmfast.InputParameters.from_template(template, random_seed=seed, **values)
    if inputs.node_redshifts and min(inputs.node_redshifts) > min(redshifts):
        return inputs.with_logspaced_redshifts(zmin=min(redshifts))
    return inputs


def run_here(
    folder: Path, template: str | list[str], values: dict[str, Any], seed: int, redshifts: list[float]
) -> Array:
    """The cubes in mK, made in this process. Whatever 21cmFAST caches goes in `folder`."""
    import py21cmfast

    boxes = py21cmfast.run_coeval(
        inputs=build_inputs(template, values, seed, redshifts),
        out_redshifts=redshifts,
        cache=py21cmfast.OutputCache(folder),
        write=False,
    )
    cubes = {box.redshift: box.brightness_temp for box in boxes}
    return np.array([cubes[redshift] for redshift in redshifts])


if __name__ == "__main__":
    place = Path(sys.argv[1])
    np.save(place / RESULT, run_here(place, **json.loads((place / JOB).read_text(encoding="utf-8"))))
