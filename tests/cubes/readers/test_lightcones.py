import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy import units
from astropy.cosmology import Planck18
from astropy.io import fits

import l21
from l21.cubes.box import REST_FREQUENCY

SAMPLES = Path(__file__).parent / "samples"
BOX = l21.Box()
LORELI = {"shape": (8, 8, -1), "dtype": "f4", "unit": "mK", "size": 200, "redshift_range": (5, 15)}


def stored(version):
    with h5py.File(SAMPLES / f"21cmfast{version}_lightcone.h5") as file:
        return file["lightcones/brightness_temp"][:]


def test_a_21cmfast_chunk_is_the_slices_about_its_redshift():
    cube = l21.read_cube(SAMPLES / "21cmfast3_lightcone.h5", redshift=8.5)
    near, centre = Planck18.comoving_distance([8, 8.5]).value
    first = round((centre - near) / 6.25 - 11.5)
    assert np.array_equal(cube.data, stored(3)[..., first : first + 24])
    assert cube.box.size == pytest.approx([150 * 0.6766] * 3)
    assert cube.redshift == 8.5


@pytest.mark.parametrize("version", [3, 4])
def test_21cmfast_lightcones_start_at_their_lowest_redshift(version):
    path = SAMPLES / f"21cmfast{version}_lightcone.h5"
    whole = l21.read_cube(path)
    assert np.array_equal(whole.data, stored(version))
    assert whole.box.cell_size == pytest.approx([whole.box.cell_size[0]] * 3)
    near = l21.read_cube(path, redshift=8.01 + version / 100, depth=4 * whole.box.cell_size[0])
    assert np.array_equal(near.data, stored(version)[..., :4])
    with pytest.raises(l21.InputError, match=r"z = 8.000 to 9.0\d+, which does not include z = 7"):
        l21.read_cube(path, redshift=7)
    with pytest.raises(l21.InputError, match=r"leaves room for a chunk .*depth="):
        l21.read_cube(path, redshift=8.1)


@pytest.mark.parametrize("is_falling", [False, True])
@pytest.mark.parametrize("los_axis", [0, 2])
@pytest.mark.parametrize("spacing", ["redshift", "frequency"])
def test_uneven_slices_land_on_an_even_comoving_grid(tmp_path, spacing, los_axis, is_falling):
    ends = np.array([15, 5] if is_falling else [5, 15])
    z = np.linspace(*ends, 900) if spacing == "redshift" else 1 / np.linspace(*1 / (1 + ends), 900) - 1
    cone = np.moveaxis(np.broadcast_to(BOX.comoving_distance(z), (8, 8, 900)), 2, los_axis)
    cone.astype("f4").tofile(tmp_path / "cone")
    keywords = {**LORELI, "shape": cone.shape, "redshift_range": ends, "spacing": spacing, "los_axis": los_axis}
    cube = l21.read_cube(tmp_path / "cone", redshift=8.18, **keywords)
    assert cube.box == l21.Box(200, 8)
    np.testing.assert_allclose(cube.data[3, 4], BOX.comoving_distance(8.18) + 25 * (np.arange(8) - 3.5), atol=0.1)


def test_only_faults_inside_the_chunk_count(tmp_path):
    cone = np.ones((8, 8, 1001), "f4")
    cone[..., :200], cone[..., 700] = np.nan, 1e12
    cone.tofile(path := tmp_path / "cone")
    keywords = {**LORELI, "spacing": "redshift"}
    np.testing.assert_allclose(l21.read_cube(path, redshift=9, **keywords).data, 1, rtol=1e-6)
    with pytest.raises(l21.InputError, match=r"\(0, 0, 700\): the data are corrupt"):
        l21.read_cube(path, redshift=12, **keywords)
    with pytest.raises(l21.InputError, match=r"NaN.*nan="):
        l21.read_cube(path, redshift=7, **keywords)
    assert l21.read_cube(path, redshift=7, nan=0, **keywords).data.mean() == pytest.approx(0.5, abs=0.02)
    with pytest.raises(l21.InputError, match="give redshift="):
        l21.read_cube(path, **keywords)
    with pytest.raises(l21.InputError, match="give spacing="):
        l21.read_cube(path, redshift=9, **LORELI)


def write_image(path, data, unit, hertz=1.0, **cards):
    header = {"BUNIT": unit, "CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CDELT1": -0.1, "CDELT2": 0.1}
    header |= {"CTYPE3": "FREQ", "CRPIX3": 1, "CRVAL3": 150e6 / hertz, "CDELT3": 0.5e6 / hertz}
    fits.writeto(path, data, fits.Header(header | cards))
    return 150e6 + 0.5e6 * np.arange(data.shape[-3])


@pytest.mark.parametrize(("hertz", "name"), [(1, "Hz"), (1e3, "kHz"), (1e6, "MHZ")])
def test_a_fits_image_in_kelvin_is_turned_and_sized(tmp_path, hertz, name):
    image = np.random.default_rng(1).normal(size=(1, 12, 6, 8))
    frequencies = write_image(tmp_path / "a.fits", image, "K", hertz, CUNIT3=name, CTYPE4="STOKES")
    cube = l21.read_cube(tmp_path / "a.fits")
    np.testing.assert_allclose(cube.data, 1000 * image[0, ::-1].T)
    assert cube.redshift == pytest.approx(REST_FREQUENCY / frequencies.mean() - 1, abs=0.003)
    distance = BOX.comoving_distance(cube.redshift)
    far, near = BOX.comoving_distance(REST_FREQUENCY / (frequencies[[0, -1]] + [-0.25e6, 0.25e6]) - 1)
    assert cube.box.size == pytest.approx((np.radians(0.8) * distance, np.radians(0.6) * distance, far - near), 1e-4)
    again = l21.read_cube(tmp_path / "a.fits", redshift=round(cube.redshift, 2), box=cube.box)
    np.testing.assert_allclose(again.data, cube.data)


def test_jansky_per_beam_converts_as_astropy_does_in_each_channel(tmp_path):
    frequencies = write_image(tmp_path / "a.fits", np.ones((12, 4, 4), "f4"), "JY/BEAM", BMAJ=0.2, BMIN=0.1)
    area = np.pi * 0.2 * 0.1 / (4 * np.log(2)) * units.deg**2
    expected = (units.Jy / area).to(units.mK, units.brightness_temperature(frequencies[::-1] * units.Hz))
    np.testing.assert_allclose(l21.read_cube(tmp_path / "a.fits").data[0, 0], expected.value, rtol=1e-6)
    write_image(tmp_path / "b.fits", np.ones((12, 4, 4), "f4"), "Jy/beam")
    with pytest.raises(l21.InputError, match="give beam="):
        l21.read_cube(tmp_path / "b.fits")
    given = l21.read_cube(tmp_path / "b.fits", beam=60 * np.sqrt(0.02))
    np.testing.assert_allclose(given.data[0, 0], expected.value, rtol=1e-6)


def test_megahertz_written_as_hertz_is_refused(tmp_path):
    write_image(tmp_path / "a.fits", np.ones((12, 4, 4)), "K", 1e6)
    with pytest.raises(l21.InputError, match="CUNIT3"):
        l21.read_cube(tmp_path / "a.fits")


def test_a_width_gives_chunks_at_two_redshifts_one_box(tmp_path):
    write_image(tmp_path / "a.fits", np.broadcast_to(np.arange(20.0) - 9.5, (80, 20, 20)), "mK")
    for redshift in (7, 8):
        cube = l21.read_cube(tmp_path / "a.fits", redshift=redshift, width=120, cells=4)
        assert cube.box == l21.Box(120, 4)
        pixel = np.radians(0.1) * BOX.comoving_distance(redshift)
        np.testing.assert_allclose(cube.data[:, 0, 0], (np.arange(4) - 1.5) * 30 / pixel, atol=0.05)


def test_a_table_of_beams_applies_channel_by_channel(tmp_path):
    write_image(tmp_path / "a.fits", np.ones((12, 4, 4), "f4"), "Jy/beam", BMAJ=0.1)
    even = l21.read_cube(tmp_path / "a.fits").data
    widths = 360.0 * np.arange(1, 13)
    fits.append(
        tmp_path / "a.fits", np.rec.fromarrays([widths, widths], names="BMAJ,BMIN"), fits.Header({"EXTNAME": "BEAMS"})
    )
    np.testing.assert_allclose(l21.read_cube(tmp_path / "a.fits").data, even / np.arange(12, 0, -1) ** 2, rtol=1e-6)


def test_the_padding_of_a_21cmfast_lightcone_is_dropped(tmp_path):
    with h5py.File(path := shutil.copy(SAMPLES / "21cmfast4_lightcone.h5", tmp_path), "r+") as file:
        file.attrs.update(lowz_buffer_pixels=2, highz_buffer_pixels=3)
    assert np.array_equal(l21.read_cube(path).data, stored(4)[..., 2:-3])
