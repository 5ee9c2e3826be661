"""The `msvd` command. A subcommand is imported only when it runs, so that help is instant."""

from __future__ import annotations

from importlib import import_module

import click

COMMANDS = {
    "run": "Compute multiscale spectra of a cloud, or run a job file.",
    "plan": "Show what a run would need, without running it.",
    "dimension": "Estimate the intrinsic dimension of a cloud, or of each label in it.",
    "ingest": "Convert point clouds to a Zarr store.",
    "info": "Describe an input or a result, or verify a result.",
    "export": "Write a result's features to LAS, LAZ, PLY, Parquet or CSV.",
    "report": "Write an HTML report of a result.",
    "explore": "Write an interactive page of a result's points.",
    "train": "Train a classifier on a labelled cloud, for `run --model`.",
    "init": "Write a job file with scales that suit the data.",
    "compile": "Compile the kernels now, so that no later run has to.",
    "demo": "Run everything on a generated scene.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.commands"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done or nothing to do, 2 bad input or settings, "
    "75 another run holds the output, 1 anything else.",
)
@click.version_option(package_name="msvd", message="msvd %(version)s")
def main() -> None:
    """Multiscale SVD of point clouds: local spectra, dimension and LiDAR features.

    \b
    msvd run scan.laz -o out.zarr --radii 0.5,1,2
    msvd export out.zarr features.laz
    """
