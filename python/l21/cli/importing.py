"""The command `l21 import`."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from l21.cli.guards import require_new

if TYPE_CHECKING:
    from l21.core.prior import Prior


def _option(panel: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


_TABLE, _FILES, _CONES = "Parameters", "What the files do not state", "Lightcones"
Text = str | None
Texts = list[str] | None


def import_cubes(
    pattern: Annotated[str, typer.Argument(help="The files, in quotes, such as 'sim{id}/dtb_z{z}.npy' or '*.h5'.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The suite's file.")] = Path("suite.h5"),
    redshifts: Annotated[Text, typer.Option(help="Those to import, as 8.18,10.32; by default all.")] = None,
    cells: Annotated[Text, typer.Option(help="The grid to downsample to, as 32 or 32,32,64.")] = None,
    parameters: Annotated[Path | None, _option(_TABLE, "The table; by default 21cmFAST's metadata.")] = None,
    columns: Annotated[Texts, _option(_TABLE, "The parameters; by default all that vary.", "A,B")] = None,
    log: Annotated[Texts, _option(_TABLE, "Those to turn into log10_<name>.", "A,B")] = None,
    prior: Annotated[Texts, _option(_TABLE, "Once for each parameter; by default inferred.", "NAME=LOW:HIGH")] = None,
    constraint: Annotated[Texts, _option(_TABLE, "A cut of the prior, as '1 < a + 1.88*b < 2'.")] = None,
    names: Annotated[Texts, _option(_TABLE, "The columns of a table without a header.", "A,B")] = None,
    id_column: Annotated[Text, _option(_TABLE, "The column that holds {id}.")] = None,
    size: Annotated[Text, _option(_FILES, "The box: 200 (Mpc/h), 300Mpc, or three sides as 200,200,400.")] = None,
    unit: Annotated[Text, _option(_FILES, "mK, K, Jy/beam, ...")] = None,
    h: Annotated[float | None, _option(_FILES, "H0 / (100 km/s/Mpc); by default 0.678.")] = None,
    omega_m: Annotated[float | None, _option(_FILES, "By default 0.308.")] = None,
    shape: Annotated[Text, _option(_FILES, "Of a headerless cube, as 256 or 128,128,1536; one may be -1.")] = None,
    dtype: Annotated[Text, _option(_FILES, "float32, float64, '>f4' (big-endian), ...")] = None,
    order: Annotated[Text, _option(_FILES, "C or F.")] = None,
    header_bytes: Annotated[int | None, _option(_FILES, "To skip at the start of a raw file.")] = None,
    los_axis: Annotated[int | None, _option(_FILES, "The line of sight: 0, 1 or (by default) 2.")] = None,
    dataset: Annotated[Text, _option(_FILES, "The array in an HDF5, .npz or FITS file.")] = None,
    format: Annotated[Text, _option(_FILES, "21cmfast, hdf5, npy, npz, fits, cbin, fortran or raw.")] = None,
    beam: Annotated[float | None, _option(_FILES, "The FWHM in arcminutes, for Jy/beam.")] = None,
    nan: Annotated[float | None, _option(_FILES, "The value to put in place of NaN.")] = None,
    redshift_range: Annotated[Text, _option(_CONES, "Of the first and the last slice, as 5,15.")] = None,
    spacing: Annotated[Text, _option(_CONES, "Slices are even in: redshift, frequency or distance.")] = None,
    slice_redshifts: Annotated[Path | None, _option(_CONES, "Or a text file with one for each slice.")] = None,
    depth: Annotated[Text, _option(_CONES, "Of a chunk; by default as deep as it is wide.")] = None,
    width: Annotated[Text, _option(_CONES, "Of a chunk; by default the whole field.")] = None,
    threads: Annotated[int | None, typer.Option(help="By default, one for each CPU.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the suite's file if it exists.")] = False,
) -> None:
    """Turn your own simulations into a suite."""
    require_new(out, overwrite)
    from l21.core.text_table import read_text_table
    from l21.cubes.importing.importer import LeftOutWarning, import_suite

    with warnings.catch_warnings(action="ignore", category=LeftOutWarning):
        suite = import_suite(
            pattern,
            parameters,
            redshifts=_numbers("--redshifts", redshifts, float),
            prior=_prior(prior or [], constraint or []),
            columns=_names(columns),
            log=_names(log) or (),
            names=_names(names),
            id_column=id_column,
            out=out,
            threads=threads,
            cells=_numbers("--cells", cells, int),
            size=size,
            unit=unit,
            h=h,
            omega_m=omega_m,
            shape=_numbers("--shape", shape, int),
            dtype=dtype,
            order=order,
            header_bytes=header_bytes,
            los_axis=los_axis,
            dataset=dataset,
            format=format,
            beam=beam,
            nan=nan,
            redshift_range=_numbers("--redshift-range", redshift_range, float),
            spacing=spacing,
            slice_redshifts=slice_redshifts and read_text_table(slice_redshifts).numbers.ravel(),
            depth=depth,
            width=width,
        )
    record = suite.settings["import"]
    typer.echo(f"Wrote {len(suite)} simulations to {out}")
    typer.echo(f"  redshifts: {', '.join(f'{z:g}' for z in suite.redshifts)}")
    typer.echo(f"  box: {' x '.join(f'{side:.5g}' for side in suite.box.size)} Mpc/h on {suite.box.cells} cells")
    for name, column in zip(suite.prior.names, suite.theta.T, strict=True):
        typer.echo(f"  {name}: {column.min():.6g} to {column.max():.6g}")
    for note in record["notes"]:
        typer.echo(note)
    by_reason: dict[str, list[str]] = {}
    for label, reason in record["left_out"].items():
        by_reason.setdefault(reason, []).append(label)
    for reason, labels in by_reason.items():
        typer.echo(f"  {', '.join(labels)}: {reason}")


def _mistake(message: str) -> Exception:
    from l21.core.checks import InputError

    return InputError(message)


def _names(given: Texts) -> Texts:
    return [name.strip() for text in given for name in text.split(",")] if given else None


def _numbers(flag: str, text: Text, kind: type) -> Any:
    if text is None:
        return None
    try:
        values = [kind(part) for part in re.split(r"[,x\s]+", text.strip())]
    except ValueError:
        raise _mistake(f"{flag} takes {'whole ' * (kind is int)}numbers between commas, got {text!r}") from None
    return values[0] if len(values) == 1 else values


def _prior(ranges: list[str], constraints: list[str]) -> "Prior | None":
    from l21.core.prior import Prior

    if not ranges:
        if constraints:
            raise _mistake("--constraint needs a --prior for each parameter")
        return None
    bounds = {}
    for text in ranges:
        name, _, limits = (part.strip() for part in text.rpartition("="))
        if not name or name in bounds or len(re.findall("[:,]", limits)) != 1:
            raise _mistake(f"--prior takes NAME=LOW:HIGH, once for each parameter, got {text!r}")
        bounds[name] = _numbers("--prior", limits.replace(":", ","), float)
    return Prior(bounds, [_constraint(text) for text in constraints])


def _constraint(text: str) -> tuple[dict[str, float], float | None, float | None]:
    number = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
    term = rf"([+-])(?:({number})\*?)?([^\W\d]\w*)"
    parts = re.split("[<>]=?", text.replace(" ", ""))[:: -1 if ">" in text else 1]
    is_bound = [bool(re.fullmatch(f"[+-]?{number}", part)) for part in parts]
    if is_bound in ([True, False], [False, True], [True, False, True]) and not ("<" in text and ">" in text):
        total = re.sub(r"^(?![+-])", "+", parts[is_bound.index(False)])
        terms = re.findall(term, total)
        weights = {name: float(sign + (factor or "1")) for sign, factor, name in terms}
        if re.fullmatch(f"(?:{term})+", total) and len(weights) == len(terms):
            return weights, float(parts[0]) if is_bound[0] else None, float(parts[-1]) if is_bound[-1] else None
    raise _mistake(f"--constraint takes a bounded sum such as '1 < a + 1.88*b < 2', got {text!r}")
