"""Where the stations stand: the layouts that ship with l21, and users' own."""

import os
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from l21.core.checks import Array, InputError, choose, finite_array, unknown_name

SKA_LOW_LATITUDE = -26.824722
LAYOUTS = ("ska-low-2016", "ska-low-aa4", "ska-low-aastar")
MOST_STATIONS = 4096

_EARTH_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS84
_COLUMN_NAMES: dict[str, list[tuple[str, ...]]] = {
    "east-north-up": [("e", "east", "easting", "x"), ("n", "north", "northing", "y"), ("u", "up", "z", "height")],
    "longitude-latitude": [("lon", "long", "longitude"), ("lat", "latitude"), ("h", "height", "alt", "altitude")],
}


def read_stations(layout: Any, coordinates: str | None) -> tuple[Array, float | None]:
    """(stations, 3) east, north and up in metres, and the latitude if the layout says it.

    `layout` is one of `LAYOUTS`, a text file or an array.
    """
    if coordinates is not None:
        choose("kind of coordinates", coordinates, _COLUMN_NAMES)
    if isinstance(layout, str) and layout in LAYOUTS:
        with (resources.files("l21.instrument") / "layouts" / f"{layout}.txt").open() as file:
            return np.loadtxt(file), SKA_LOW_LATITUDE
    if isinstance(layout, str | os.PathLike):
        if not Path(layout).is_file():
            raise InputError(f"{unknown_name('layout', str(layout), LAYOUTS)}, or the path of a table of stations")
        layout, coordinates = _read_file(Path(layout), coordinates)
    positions = finite_array("a layout", layout)
    if positions.ndim != 2 or positions.shape[1] not in (2, 3) or not 2 <= len(positions) <= MOST_STATIONS:
        raise InputError(
            f"a layout must have 2 to {MOST_STATIONS} rows of two or three coordinates, got shape {positions.shape}"
        )
    positions = np.pad(positions, ((0, 0), (0, 3 - positions.shape[1])))
    if coordinates == "longitude-latitude":
        return _from_degrees(positions)
    if coordinates is None and np.ptp(positions[:, :2], axis=0).max() < 5:
        raise InputError(
            "the stations span under 5 m, so these look like degrees: "
            'give coordinates="longitude-latitude", or "east-north-up" if they are metres'
        )
    if np.linalg.norm(positions, axis=1).min() > _EARTH_RADIUS / 2 and np.abs(positions[:, 2]).min() > 1e4:
        raise InputError("the stations look Earth-centred; a layout is east, north and up, or longitude and latitude")
    return positions, None


def _read_file(path: Path, coordinates: str | None) -> tuple[Array, str | None]:
    from l21.core.text_table import read_text_table

    table = read_text_table(path)
    words = [_first_word(name) for name in table.names or []]
    for kind, axes in _COLUMN_NAMES.items():
        columns = [next((i for i, word in enumerate(words) if word in names), None) for names in axes]
        if None not in columns[:2] and coordinates in (None, kind):
            says_units = words[columns[0] or 0] != "x"
            values = np.stack([table.values(column) for column in columns if column is not None], axis=1)
            return values, kind if says_units else coordinates
    values = table.numbers
    counts_rows = values.shape[1] > 2 and values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all()
    return values[:, int(counts_rows) :], coordinates


def _first_word(name: str) -> str:
    return "".join(letter if letter.isalpha() else " " for letter in name.lower()).strip().partition(" ")[0]


def _from_degrees(positions: Array) -> tuple[Array, float]:
    if np.abs(positions[:, 1]).max() > 90:
        raise InputError("latitudes must be within 90 degrees: give longitude first, then latitude")
    longitude, latitude = np.radians(positions[:, :2].T)
    longitude = longitude - np.median(longitude)
    centre, height = float(np.median(latitude)), positions[:, 2]
    radius = _EARTH_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    from_axis = (radius + height) * np.cos(latitude)
    outward, east = from_axis * np.cos(longitude), from_axis * np.sin(longitude)
    polar = (radius * (1 - _ECCENTRICITY_SQUARED) + height) * np.sin(latitude)
    north = np.cos(centre) * polar - np.sin(centre) * outward
    up = np.sin(centre) * polar + np.cos(centre) * outward
    stations = np.stack([east, north, up], axis=1)
    return stations - np.median(stations, axis=0), float(np.degrees(centre))
