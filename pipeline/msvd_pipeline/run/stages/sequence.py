"""The stages in their order, from opened inputs to a published store."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd.errors import InputError
from msvd.method import Method
from msvd.variables import VARIABLES
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.run import recipe
from msvd_pipeline.run.context import Run
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.run.stages import compute, read, sort
from msvd_pipeline.run.stages.read import Staged
from msvd_pipeline.run.stages.sample import draw_sample
from msvd_pipeline.run.stages.write import Source
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.store.chunks import Stored
from msvd_pipeline.store.template import build_template
from msvd_pipeline.tiles import buckets

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Computation:
    """Opened inputs, and what to do with them. With no method, the points are only stored."""

    settings: Settings
    cloud: readers.Inputs
    centres: readers.Inputs
    method: Method | None

    @classmethod
    def open(cls, settings: Settings, measured: bool) -> Computation:
        method, options = settings.method() if measured else None, settings.read_options()
        cloud = retrying(lambda: readers.open_inputs(settings.input, options), "the input")
        centres = cloud
        if method is not None:
            method.check_cloud(cloud.n_rows, len(cloud.axes))
            if settings.at is not None:
                centres = retrying(lambda: readers.open_centres(settings.at, cloud, options), "at")
        return cls(settings, cloud, centres, method)

    def check_size(self, n_valid: int) -> None:
        """Refuse a cloud with too few points that are finite and pass the filter."""
        if not n_valid and self.settings.where:
            raise InputError(f"No point passes the filter '{self.settings.where}'. Check --where.")
        (self.method or Method()).check_cloud(n_valid, len(self.cloud.axes))

    @property
    def workload(self) -> Workload:
        sample = self.settings.sample if self.method else None
        n_centres = min(self.centres.n_rows, sample or self.centres.n_rows)
        return Workload(self.cloud, self.centres, n_centres, self.method)


@dataclass
class Product:
    """Everything that the output is to hold, ready in the working data."""

    template: xr.Dataset
    n_rows: int
    sources: list[Source]
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> list[Stored]:
        found = []
        for name, variable in self.template.variables.items():
            if variable.dims[:1] == ("point",):
                column = variable.attrs.get("input_column")
                source = str(name) if column is None else read.COLUMN + column
                found.append(Stored(str(name), source, variable.dtype, variable.shape[1:]))
        return found


def produce(run: Run, computation: Computation, expected: recipe.Recipe) -> Product:
    """Run every stage that leaves the output untouched."""
    own_centres, only_stored = computation.centres is computation.cloud, computation.method is None
    cloud = read.read(
        run, "", computation.cloud, run.layout.tile_points, own_centres, erase=only_stored
    )
    _check_unchanged(computation.settings.input, expected["inputs"])
    computation.check_size(cloud.n_valid)
    if computation.method is None:
        template = build_template(computation.cloud, computation.cloud, None, {})
        product = Product(template, cloud.n_rows, [_as_read(cloud)])
    else:
        centres = _read_centres(run, computation, cloud)
        _check_unchanged(computation.settings.at, expected["at"])
        product = _measure(run, computation, computation.method, cloud, centres)
    product.template.attrs["n_non_finite"] = cloud.n_non_finite
    product.facts |= {
        "n_rows": product.n_rows,
        "n_points": cloud.n_valid,
        "n_non_finite": cloud.n_non_finite,
        "n_filtered": cloud.n_rows - cloud.n_valid - cloud.n_non_finite,
        "n_axes": len(computation.cloud.axes),
        "units": computation.cloud.units,
        "variables": [str(name) for name in product.template.data_vars],
    }
    return product


def _read_centres(run: Run, computation: Computation, cloud: Staged) -> Staged:
    tile_points = run.layout.tile_centres(computation.workload)
    if computation.settings.sample:
        return draw_sample(
            run, cloud, computation.settings.sample, computation.settings.seed, tile_points
        )
    if computation.centres is computation.cloud:
        return cloud
    centres = read.read(run, "-centres", computation.centres, tile_points, with_columns=True)
    if not centres.n_valid:
        raise InputError("No centre given with --at has finite coordinates. Check that file.")
    return centres


def _measure(
    run: Run, computation: Computation, method: Method, cloud: Staged, centres: Staged
) -> Product:
    spatial = computation.settings.order == "spatial"
    tiles = sort.build_tiles(run, cloud, whole_rows=spatial and centres is cloud)
    centre_tiles = tiles if centres is cloud else sort.build_tiles(run, centres, spatial)
    stored = compute.StoredCloud(cloud.folder, tiles[0], run.layout.capacity)
    if not method.scales:
        method = replace(method, radii=compute.choose_scales(run, stored))
    if run.layout.shares_pools(computation.workload):
        stored = compute.measure_pools(run, stored, len(tiles[1]), method)
    values, facts = compute.compute(run, stored, *centre_tiles, method, spatial)
    if spatial:
        folder, files = sort.set_aside(run, centres)
        rows = Source(folder, buckets.by_key(files))
    else:
        rows = _as_read(centres)
    fields = next(iter(values.blocks.values()))[0].fields
    arrays = {
        name: np.empty((0, *shape), dtype)
        for name, dtype, shape in fields
        if name in VARIABLES and name not in ("position", "row")
    }
    arrays |= {name: np.array(value, float) for name, value in facts["whole"].items()}
    facts |= {
        "scale_kind": "neighbors" if method.neighbors else "radii",
        "scales": list(method.scales),
        "tiles": len(tiles[1]),
    }
    template = build_template(computation.cloud, computation.centres, method, arrays)
    return Product(template, centres.n_rows, [rows, values], facts)


def _as_read(staged: Staged) -> Source:
    return Source(staged.folder, buckets.by_key(slab.bucket for slab in staged.slabs))


def _check_unchanged(source: Any, expected: list[dict[str, Any]]) -> None:
    if (now := recipe.identify(source)) and (changed := recipe.file_changes(expected, now)):
        raise InputError(f"While it was read, {changed[0]}. Run again once it is complete.")
