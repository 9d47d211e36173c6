"""The coeval, cache and lightcone files of 21cmFAST 3 and 4."""

from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from l21.core.checks import Array, InputError
from l21.cubes.readers import hdf5
from l21.cubes.readers.keywords import Keywords
from l21.cubes.readers.source import BadCubeError, Source, stated_number, stated_text

_CUBES = ("lightcones/brightness_temp", "BrightnessTemp/OutputFields/brightness_temp", "BrightnessTemp/brightness_temp")


class OtherFieldError(InputError):
    """A file of 21cmFAST without a brightness temperature, as most of those in its cache are."""


def recognises(path: Path, head: bytes) -> bool:
    if not hdf5.recognises(path, head):
        return False
    with hdf5.open_hdf5(path) as file:
        return _inputs(file) is not None


def describe(path: Path, keywords: Keywords) -> Source:
    with hdf5.open_hdf5(path) as file:
        inputs = _inputs(file)
        if inputs is None:
            raise InputError(f"{path} does not hold the input parameters that 21cmFAST 3 and 4 write")
        name = keywords.dataset or next((name for name in _CUBES if name in file), None)
        if name is None:
            raise OtherFieldError(f"{path} is a file of 21cmFAST without a brightness temperature")
        dataset = hdf5.find_dataset(path, file, name)
        try:
            return _describe(path, file, inputs, dataset)
        except KeyError as error:
            raise BadCubeError(f"{path} lacks part of what 21cmFAST writes: {error}") from None


def _inputs(file: h5py.File) -> h5py.Group | None:
    """The group that holds the groups of input parameters."""
    if "user_params" in file and "cosmo_params" in file:
        return file
    names = (f"{place}/InputParameters" for place in ("", "BrightnessTemp", *file))
    return next((file[name] for name in names if f"{name}/simulation_options" in file), None)


def _describe(path: Path, file: h5py.File, inputs: h5py.Group, dataset: h5py.Dataset) -> Source:
    options = inputs["user_params" if "user_params" in inputs else "simulation_options"].attrs
    parameters = {
        name: number
        for group in ("astro_params", "cosmo_params")
        for name, value in (inputs[group].attrs.items() if group in inputs else ())
        if (number := stated_number(value)) is not None
    }
    side, grid = _box_length(options, inputs), dataset.shape[-3:]
    source = Source(
        path,
        hdf5.lazy_array(dataset),
        los_axis=2,
        unit="mK" if dataset.name.rsplit("/", 1)[-1].startswith("brightness_temp") else None,
        size=tuple(side * count / grid[0] for count in grid) if side else None,
        h=parameters["hlittle"],
        omega_m=parameters["OMm"],
        parameters=parameters,
        seed=int(inputs.attrs.get("random_seed", 0)),
    )
    if not dataset.name.startswith("/lightcones/"):
        holder = file if inputs == file else file[dataset.name.split("/")[1]]
        source.redshift = stated_number(holder.attrs.get("redshift"))
        return source
    redshifts, distances = _distance_table(parameters["hlittle"], parameters["OMm"], parameters["OMb"])
    stored = next((file[name][:] for name in ("lightcone_distances", "distances") if name in file), None)
    if stored is None:  # slices are then a cell apart, from the lowest redshift on
        nearest = np.interp(file.attrs["redshift"], redshifts, distances)
        stored = nearest + np.arange(dataset.shape[-1]) * options["BOX_LEN"] / grid[0]
    source.slice_distances, source.slice_redshifts = stored, np.interp(stored, distances, redshifts)
    source.margins = (int(file.attrs.get("lowz_buffer_pixels", 0)), int(file.attrs.get("highz_buffer_pixels", 0)))
    return source


def _box_length(options: h5py.AttributeManager, inputs: h5py.Group) -> float | None:
    """In Mpc. Version 4.1 writes it only if the user set it, and otherwise rounds it down from the size of a cell."""
    if "BOX_LEN" not in options and (stated_text(inputs.attrs.get("21cmFAST-version")) or "").startswith("4.1."):
        return int(options["HII_DIM"] * options.get("LOWRES_CELL_SIZE_MPC", 1.5))
    return stated_number(options.get("BOX_LEN"))


@lru_cache(maxsize=16)
def _distance_table(h: float, omega_m: float, omega_b: float) -> tuple[Array, Array]:
    """Redshifts and their distances in Mpc, with the radiation and neutrinos that 21cmFAST counts and a Box omits."""
    from astropy.cosmology import Planck18
    from scipy.integrate import cumulative_simpson

    cosmology = Planck18.clone(H0=100 * h, Om0=omega_m, Ob0=omega_b)
    redshifts = np.geomspace(1, 301, 8193) - 1
    integral = cumulative_simpson(cosmology.inv_efunc(redshifts), x=redshifts, initial=0)
    return redshifts, cosmology.hubble_distance.value * integral
