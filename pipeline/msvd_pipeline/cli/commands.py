"""Each subcommand's arguments and help. What it does is in `actions`, which is slow to import."""

from __future__ import annotations

import gc
from typing import Any

import click

from msvd_pipeline.cli.options import ALL_SETTINGS, command, given_flags
from msvd_pipeline.config import ExportSettings, ReadSettings, ResourceSettings

inputs_or_job = click.argument("arguments", nargs=-1, metavar="INPUT... | JOB.toml")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _perform(action: str, *arguments: Any) -> None:
    flags = given_flags()
    # What the libraries make on import lives to the end, so looking for garbage in it is waste.
    gc.disable()
    from msvd_pipeline.cli import actions
    from msvd_pipeline.cli.session import Session

    gc.freeze()
    gc.enable()
    with Session(flags.get("log_format", "auto")) as session:
        getattr(actions, action)(session, flags, *arguments)


@command(ALL_SETTINGS)
@inputs_or_job
def run(arguments: tuple[str, ...], **_: Any) -> None:
    """Compute multiscale spectra into a Zarr store. Several inputs are one cloud.

    An interrupted run resumes, and an output that is up to date is left alone. Each flag is also
    a key of a job file, and overrides it there.
    """
    _perform("run", arguments)


@command(ALL_SETTINGS)
@inputs_or_job
@json_flag
def plan(arguments: tuple[str, ...], as_json: bool, **_: Any) -> None:
    """Show the scales, tiles, memory, disk and rough time of a run. Nothing is written."""
    _perform("plan", arguments, as_json)


@command([*ReadSettings.model_fields, "metric", "workers", "memory"])
@inputs_or_job
@click.option("--by", metavar="COLUMN", help="Give an answer for each value of this column.")
@json_flag
def dimension(arguments: tuple[str, ...], by: str | None, as_json: bool, **_: Any) -> None:
    """Estimate the intrinsic dimension and the noise of a cloud. Nothing is written.

    Several inputs are one cloud. For an answer at every point, use `run --estimate`.
    """
    _perform("dimension", arguments, by, as_json)


@command(
    [
        *ReadSettings.model_fields,
        "output",
        "overwrite",
        "repair",
        *ResourceSettings.model_fields,
        "log_format",
    ]
)
@click.argument("arguments", nargs=-1, metavar="INPUT...")
def ingest(arguments: tuple[str, ...], **_: Any) -> None:
    """Convert point clouds to one Zarr store, which later runs read faster."""
    _perform("ingest", arguments)


@command([name for name in ReadSettings.model_fields if name != "input"])
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--verify", is_flag=True, help="Read a result whole, and name each damaged chunk.")
@json_flag
def info(paths: tuple[str, ...], verify: bool, as_json: bool, **_: Any) -> None:
    """Describe an input, or a result and the run that made it."""
    _perform("info", paths, verify, as_json)


@command([name for name in ExportSettings.model_fields if name != "export_where"])
@click.option(
    "--where", "export_where", metavar="'z < 100'", help="Only the rows that pass this test."
)
@click.argument("result")
@click.argument("file")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def export(result: str, file: str, **_: Any) -> None:
    """Write the points of RESULT, with a field per feature and scale, to FILE.

    Its suffix names the format: .las, .laz, .ply, .parquet, .csv or .tif. With {stem} in its name,
    each input file gets one of its own.
    """
    _perform("export", result, file)


@click.command()
@click.argument("result")
@click.argument("file", required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as giving FILE.")
@click.option("--overwrite", is_flag=True, help="Replace FILE even if it is no msvd report.")
def report(result: str, file: str | None, output: str | None, **_: Any) -> None:
    """Write one self-contained HTML page about RESULT. By default FILE is named after it."""
    _perform("report", result, file or output)


@click.command()
@click.argument("result")
@click.argument("file", required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as giving FILE.")
@click.option("--points", default=200_000, show_default=True, help="Show at most this many.")
@click.option("--overwrite", is_flag=True, help="Replace FILE even if it is no such page.")
def explore(result: str, file: str | None, output: str | None, points: int, **_: Any) -> None:
    """Write one interactive page of RESULT's points, which needs no server and no network.

    By default FILE is named after RESULT, and ends with -explore.html.
    """
    _perform("explore", result, file or output, points)


@command(
    [
        *(name for name in ReadSettings.model_fields if name != "input"),
        *("radii", "neighbors", "n_components", "metric"),
        *ResourceSettings.model_fields,
        "log_format",
    ]
)
@click.argument("inputs", nargs=-1, required=True, metavar="LABELLED...")
@click.option("-o", "--output", metavar="MODEL", required=True, help="The model file to write.")
@click.option("--overwrite", is_flag=True, help="Replace MODEL if it exists.")
@click.option(
    "--labels", default="classification", help="The column of classes.", show_default=True
)
@click.option("--classes", metavar="2,5,6", help="Learn only these. Default: all but LAS's 0.")
@click.option(
    "--attributes",
    metavar="NAMES|none",
    help="Columns to learn from. Default: intensity, returns and colours, where there are any.",
)
@click.option("--sample", metavar="120000", help="Learn from at most this many points.")
@click.option("--seed", metavar="0", help="Seed of the sample and of the training.")
def train(inputs: tuple[str, ...], labels: str, classes: str, attributes: str, **_: Any) -> None:
    """Train a classifier on labelled files, which are one cloud, and score it.

    It chooses its own scales and features. Apply it with `msvd run --model MODEL`.
    """
    _perform("train", inputs, labels, classes, attributes)


@command(ALL_SETTINGS)
@click.argument("arguments", nargs=-1, required=True, metavar="INPUT... [JOB.toml]")
def init(arguments: tuple[str, ...], **_: Any) -> None:
    """Write a commented job file, by default job.toml, with scales that suit the input.

    Flags become its settings.
    """
    _perform("init", arguments)


@click.command()
@click.option(
    "--axes",
    type=click.IntRange(min=1),
    multiple=True,
    help="Only for clouds with so many axes. Repeat it for several. Default: any number.",
)
@click.option(
    "--family",
    type=click.Choice(["avx512", "avx2", "sse4", "sse2"]),
    multiple=True,
    help="For these x86 processors. Repeat it for several. Default: this processor's own.",
)
def compile(axes: tuple[int, ...], family: tuple[str, ...]) -> None:
    """Compile the kernels into their cache, which otherwise happens on first use."""
    _perform("compile", axes, family)


@click.command()
@click.argument("folder", default="msvd-demo")
def demo(folder: str) -> None:
    """Generate a scene, compute it and write its report, all in FOLDER (default: msvd-demo)."""
    _perform("demo", folder)
