"""The settings of a run. Each field is at once a flag, a job-file key and a keyword argument."""

from __future__ import annotations

import datetime
import difflib
import operator
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from msvd.interface import Method
    from msvd_pipeline.readers import ReadOptions


def _listed(value: Any) -> Any:
    """Take `0.5,1,2`, a lone value or a NumPy array where a list is expected."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [value] if isinstance(value, int | float) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _location(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("should be a path or URL")
    return os.path.expanduser(value)


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _clouds(value: Any) -> Any:
    """Paths become a list of strings; arrays and datasets pass untouched."""
    if value is None or hasattr(value, "shape") or hasattr(value, "dims"):
        return value
    value = _one_or_more(value)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("should be one or more paths or URLs, or an array")
    if all(isinstance(row, list | tuple) for row in value):
        import numpy as np

        return np.array(value, float)
    return [_location(item) for item in value]


def _model(value: Any) -> Any:
    """A path becomes a string; a model in memory passes untouched."""
    return value if value is None or hasattr(value, "ensemble") else _location(value)


def _wkt(value: Any) -> Any:
    return value.to_wkt() if hasattr(value, "to_wkt") else value


def _type_name(value: Any) -> Any:
    """`np.float64` or `np.dtype("f8")` as "float64"."""
    return getattr(value, "__name__", None) or getattr(value, "name", value)


def _bytes(value: Any) -> Any:
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(value)
    except ValueError, AttributeError, OverflowError:
        size = 0
    if size < 1_000_000:
        raise ValueError("should be a size with its unit, such as 4GB")
    return size


def _flattened(value: Any) -> Any:
    """Take two corners as two lists too."""
    value = _listed(value)
    is_nested = isinstance(value, list | tuple) and all(isinstance(v, list | tuple) for v in value)
    return [number for corner in value for number in corner] if is_nested else value


def _lower_then_upper(values: tuple[float, ...]) -> tuple[float, ...]:
    half = len(values) // 2
    if (
        not values
        or len(values) % 2
        or any(map(operator.ge, values[:half], values[half:], strict=True))
    ):
        raise ValueError("should be a lower corner and then an upper one, as xmin,ymin,xmax,ymax")
    return values


type Listed[T] = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Corners = Annotated[
    tuple[Number, ...], BeforeValidator(_flattened), AfterValidator(_lower_then_upper)
]
Bytes = Annotated[int, BeforeValidator(_bytes)]
Location = Annotated[str, BeforeValidator(_location)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_one_or_more)]
Lines = Annotated[tuple[str, ...], BeforeValidator(_one_or_more)]
Crs = Annotated[str, BeforeValidator(_wkt)]
Dtype = Annotated[Literal["float32", "float64"], BeforeValidator(_type_name)]
Clouds = Annotated[Any, BeforeValidator(_clouds)]
Trained = Annotated[Any, BeforeValidator(_model)]


def _about(description: str, example: Any = None, default: Any = None) -> Any:
    """A field with the text and the example that `--help` and `msvd init` show."""
    return Field(default, description=description, examples=[example] if example else None)


class SettingsGroup(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class Slurm(SettingsGroup):
    """What to ask of Slurm for each worker."""

    cores: Count = _about("Cores of each worker.", default=8)
    memory: Bytes = _about("Memory of each worker.", default=16 * 10**9)
    walltime: str = _about("Time limit of each worker.", default="04:00:00")
    queue: str | None = _about("Partition.")
    account: str | None = _about("Account to charge.")
    interface: str | None = _about("Network interface for Dask's traffic, such as ib0.")
    host: str | None = _about("Address at which workers reach this machine.")
    directives: Lines = _about("Further sbatch options, such as --qos=long.", default=())
    prologue: Lines = _about("Shell lines to run before each worker starts.", default=())
    wait: Positive = _about("Seconds to wait for the first worker.", default=3600)


class Kubernetes(SettingsGroup):
    """What to ask of the Dask operator for each worker."""

    image: str = _about("Container image with this version of msvd.", default=...)
    namespace: str | None = _about("Namespace; by default that of the current context.")
    cores: Count = _about("Cores of each worker.", default=4)
    memory: Bytes = _about("Memory of each worker.", default=8 * 10**9)
    secret: str | None = _about("Secret whose keys become the workers' environment.")
    wait: Positive = _about("Seconds to wait for the first worker.", default=600)


class ReadSettings(SettingsGroup):
    """Which points to read."""

    input: Clouds = _about("Files, folders, globs or URLs.", "scans/*.laz")
    columns: Listed[str] | None = _about(
        "Coordinate columns, by name or range. Default: found by name.", ["x", "y", "z"]
    )
    variable: str | None = _about(
        "Array of coordinates in an HDF5, NetCDF or Zarr input.", "points"
    )
    where: str | None = _about("Use only the rows that pass this test.", "classification == 2")
    crs: Crs | None = _about(
        "Coordinate system of the input, if wrong or missing there.", "EPSG:25832"
    )
    to_crs: Crs | None = _about("Reproject to this coordinate system.", "EPSG:25832")
    local_crs: Crs | None = _about(
        "Local system for an input whose own gives no true lengths. Default: chosen for it.",
        "EPSG:32632",
    )
    accept_missing_chunks: bool = _about(
        "Read chunks that a Zarr input lacks as its fill value.", default=False
    )

    def read_options(self) -> ReadOptions:
        from msvd_pipeline.readers import ReadOptions

        return ReadOptions(**self.model_dump(include=set(ReadSettings.model_fields) - {"input"}))


class MethodSettings(SettingsGroup):
    """What to compute at each point."""

    radii: Listed[Positive] | None = _about(
        "Ball radii, in the cloud's unit. Default: eight, chosen from the data.", [0.5, 1, 2]
    )
    neighbors: Listed[Count] | None = _about("Neighbour counts, in place of radii.", [16, 64])
    kernel: Literal["uniform", "epanechnikov", "biweight"] = _about(
        "Weight of a neighbour by its distance.", default="uniform"
    )
    center: Literal["mean", "point"] = _about(
        "Take moments about the ball's mean, or about the point.", default="mean"
    )
    metric: Literal["euclidean", "cosine"] = _about(
        "Cosine scales each row to length 1.", default="euclidean"
    )
    recall: Annotated[Positive, Field(le=1)] | None = _about(
        "Allow an approximate search that finds this share of neighbours.", 0.95
    )
    n_components: Count | None = _about("Keep only this many leading eigenvalues.", 10)
    vectors: bool = _about("Store the eigenvectors.", default=False)
    normals: bool = _about("Store the normals of a 3-D cloud.", default=False)
    viewpoint: Listed[Number] | None = _about("Turn normals to this place, not up.", [0, 0, 10])
    orient: Literal["up", "scanner", "surface"] | None = _about(
        "Turn normals up, to each point's station, or to one side of each surface.", "surface"
    )
    estimate: bool = _about("Estimate dimension, noise, tangents and outliers.", default=False)
    denoise: bool = _about("Store each point moved onto its manifold.", default=False)
    segment: bool = _about("Label the connected smooth parts.", default=False)
    model: Trained = _about(
        "Predict classes with this model of `msvd train`, which sets the scales.", "model.json"
    )
    dtype: Dtype = _about("Type of stored values.", default="float32")

    def method(self) -> Method:
        from msvd.interface import Method

        return Method(**self.model_dump(include=set(MethodSettings.model_fields) - {"model"}))


class ResultSettings(SettingsGroup):
    """Where the result goes, and which rows it has."""

    output: Location | None = _about("The Zarr store to write.", "out.zarr")
    overwrite: bool = _about("Replace a result of other input or settings.", default=False)
    repair: bool = _about(
        "Read an up-to-date result whole, and compute its damaged chunks again.", default=False
    )
    at: Clouds = _about("Compute at these core points, not at every point.", "core.laz")
    bounds: Corners | None = _about(
        "Compute only inside this box: its lower corner, then its upper.", [0, 0, 100, 100]
    )
    sample: Count | None = _about("Compute at a random sample of this many points.", 10000)
    seed: Annotated[int, Field(ge=0, lt=2**63)] = _about("Seed of the sample.", default=0)
    order: Literal["input", "spatial"] = _about("Order of the result's rows.", default="input")


class ResourceSettings(SettingsGroup):
    """Where the work runs."""

    workers: Count | None = _about(
        "Local threads (default: all cores), or workers to ask of Slurm or Kubernetes.", 4
    )
    memory: Bytes | None = _about("Memory budget of the whole local run.", "4GB")
    tile_points: Count | None = _about("Points in a tile. Default: follows from memory.", 1000000)
    work_dir: Location | None = _about("Folder or URL for temporary data.", "/scratch")
    scheduler: str | None = _about("Address of a running Dask scheduler.", "tcp://HOST:8786")
    tls_ca_file: Location | None = _about("Certificate authority of a TLS scheduler.", "ca.pem")
    tls_cert: Location | None = _about("This client's TLS certificate.", "cert.pem")
    tls_key: Location | None = _about("The key of that certificate.", "key.pem")
    slurm: Slurm | None = _about("Start workers as Slurm jobs.", {"cores": 8})
    kubernetes: Kubernetes | None = _about("Start workers on Kubernetes.", {"image": "msvd:0.1.0"})

    @property
    def names_cluster(self) -> bool:
        return bool(self.scheduler or self.slurm or self.kubernetes)


class ExportSettings(SettingsGroup):
    """What an export holds."""

    features: Listed[str] | None = _about("Features to export.", ["planarity", "linearity"])
    scales: Listed[Positive] | None = _about("Scales to export. Default: all.", [1, 2])
    convention: str = _about(
        "Formulas to follow: cloudcompare, jakteristics or pdal.", default="default"
    )

    coordinates: Literal["original", "denoised"] = _about(
        "Coordinates to export.", default="original"
    )

    export_where: str | None = _about("Export only the rows that pass this test.", "z < 100")
    cell: Positive | None = _about("Size of a raster's cells. Default: the smallest radius.", 1)
    statistic: Literal["mean", "min", "max", "sum", "count", "top"] | None = _about(
        "What a raster's cell holds. Default: mean; for labels, that of its top point.", "max"
    )
    fill_gaps: Positive | None = _about("Fill a raster's empty cells up to this distance.", 5)

    def export_options(self) -> dict[str, Any]:
        options = self.model_dump(include=set(ExportSettings.model_fields))
        return {name.removeprefix("export_"): value for name, value in options.items()}


class JobSettings(SettingsGroup):
    """Unattended runs."""

    each: bool = _about(
        "Take each file by itself, not all as one cloud. The output needs {stem}.", default=False
    )
    seamless: bool = _about("With each, let balls reach into the other files.", default=False)
    date: datetime.date | None = _about("Stands for {date} in names. Default: today.", "2027-01-31")
    exports: Locations = _about("Files to export the result to.", ["out.laz"], default=())
    report: Location | None = _about("HTML report to write.", "report.html")
    log_format: Literal["auto", "plain", "json"] = _about(
        "Form of the log; auto draws progress bars on a terminal.", default="auto"
    )

    @property
    def products(self) -> list[str]:
        """The files to make from the result."""
        return [*self.exports, *filter(None, [self.report])]


GROUPS: Mapping[str, type[SettingsGroup]] = {
    "Input": ReadSettings,
    "Method": MethodSettings,
    "Result": ResultSettings,
    "Resources": ResourceSettings,
    "Job": JobSettings,
    "Export": ExportSettings,
}
TABLES: Mapping[str, type[SettingsGroup]] = {"slurm": Slurm, "kubernetes": Kubernetes}
# At most one setting of each of these groups can be given.
RIVALS = [("radii", "neighbors"), ("at", "sample"), ("scheduler", "slurm", "kubernetes")]
# The settings that `seamless` refuses: at any value, or at the one given here.
_NOT_SEAMLESS = dict.fromkeys(["at", "sample", "recall", "segment"])
_NOT_SEAMLESS |= {"order": "spatial", "orient": "surface"}
# What `msvd.spectra` and other tools call our settings.
_SYNONYMS = {"threads": "workers", "n_jobs": "workers", "k": "neighbors", "knn": "neighbors"}


class Settings(
    JobSettings, ExportSettings, ResourceSettings, ResultSettings, MethodSettings, ReadSettings
):
    """Every setting of a run."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for rivals in RIVALS:
            given = [name for name in rivals if getattr(self, name) is not None]
            if len(given) > 1:
                raise ValueError(f"give only one of {' and '.join(given)}")
        if self.seamless and not self.each:
            raise ValueError("seamless needs each. Without either, the files are one cloud anyway")
        for name in _NOT_SEAMLESS if self.seamless else ():
            value = getattr(self, name, None)
            if (
                value is not None
                and value is not False
                and _NOT_SEAMLESS[name] in (None, str(value))
            ):
                raise ValueError(
                    f"with this {name}, each result would depend on all files. Leave it out, or "
                    "leave out each and seamless to take the files as one cloud"
                )
        if self.bounds and (self.each or self.metric != "euclidean"):
            raise ValueError("bounds is a box in one Euclidean cloud: leave out each and metric")
        return self

    def replace(self, **changes: Any) -> Settings:
        """These settings with some values changed."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return make_settings(**given | changes)


def make_settings(**values: Any) -> Settings:
    """Validate settings; an InputError names every unknown key and wrong value."""
    try:
        return Settings(**values)
    except ValidationError as error:
        from msvd.errors import InputError  # Late: `--help` needs this module, but not msvd.

        by_key = {_keys(each): _explain(each) for each in error.errors()}
        raise InputError("; ".join(by_key.values())) from None


def _keys(error: ErrorDetails) -> tuple[str, ...]:
    return tuple(part for part in error["loc"] if isinstance(part, str))


def _explain(error: ErrorDetails) -> str:
    from msvd_pipeline.storage.locations import redact

    keys = _keys(error)
    name = ".".join(keys)
    if error["type"] == "extra_forbidden":
        if len(keys) > 1 and keys[-1] in Settings.model_fields:
            return f"'{keys[-1]}' is no key of {keys[0]}: move it above the [{keys[0]}] line"
        known = TABLES[keys[0]] if len(keys) > 1 else Settings
        typed = _SYNONYMS.get(keys[-1].lower(), keys[-1].lower())
        nearest = difflib.get_close_matches(typed, known.model_fields, 1, cutoff=0)
        return f"unknown setting '{name}': the nearest valid one is '{nearest[0]}'"
    if error["type"] == "missing":
        return f"{name} must be given"
    if error["type"] == "too_short":
        return f"{name} needs at least one value"
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    problem = problem.partition(", unable to parse")[0]
    return f"{name} {problem}, not {redact(repr(error['input'])):.60}" if name else problem
