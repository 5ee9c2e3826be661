"""Whether a cluster runs the same software as this process."""

from typing import Any

from distributed import Client

from msvd.errors import InputError


def check_versions(client: Client) -> None:
    """Refuse a cluster whose software would unpickle or compute differently from ours."""
    reports: Any = client.get_versions(packages=["msvd", "zarr"])
    ours = _versions(reports["client"])
    differences = _differences("the scheduler", _versions(reports["scheduler"]), ours)
    for address, report in reports["workers"].items():
        differences = differences or _differences(f"worker {address}", _versions(report), ours)
    if differences:
        raise InputError(
            f"Version mismatch: {'; '.join(differences)}. Install the same versions everywhere."
        )


def _versions(report: dict) -> dict[str, str | None]:
    """The versions that must agree: exactly, or up to the part that fixes the pickle format."""
    packages = report["packages"]
    digits = {"python": 2, "numpy": 1, "zarr": 1, "msvd": None, "dask": None, "distributed": None}
    return {
        name: packages.get(name) and ".".join(packages[name].split(".")[:kept])
        for name, kept in digits.items()
    }


def _differences(who: str, theirs: dict[str, str | None], ours: dict[str, str | None]) -> list[str]:
    return [
        f"{who} has {f'{name} {theirs[name]}' if theirs[name] else f'no {name}'}, "
        f"this machine {version}"
        for name, version in ours.items()
        if theirs[name] != version
    ]
