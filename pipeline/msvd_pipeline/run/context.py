"""What every stage is given: the run, which never changes, and the work done so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from msvd.interface import Layout, Method
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent
from msvd_pipeline.run.mosaic import Mosaic, Piece
from msvd_pipeline.run.recipe import Recipe
from msvd_pipeline.run.sizing.sizes import Sizes
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.run.tasks import Tasks
from msvd_pipeline.run.workspace import Attempt
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.checking import Expected
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.shuffle import Scattered
from msvd_pipeline.tiles.stored import StoredCloud
from msvd_pipeline.tiles.workfiles import Grouped, KeyedFile


class Damage(NamedTuple):
    """The keys of a result's chunks that are to be made again, and what its chunks should be."""

    keys: list[str]
    expected: Expected


@dataclass(frozen=True)
class Run:
    settings: Settings
    #: The inputs' fingerprints and the settings that decide the values.
    recipe: Recipe
    #: The opened inputs, and the method.
    load: Workload
    sizes: Sizes
    tasks: Tasks
    attempt: Attempt
    destination: Destination
    on_event: OnEvent
    check_lock: Callable[[], None]
    #: Seconds since the epoch.
    started: float
    resumed: bool
    damaged: Damage | None = None
    mosaic: Mosaic | None = None

    def folder(self, stage: str) -> Folder:
        """Where the tasks of a stage write."""
        return self.tasks.folder / stage


class Slab(NamedTuple):
    """Rows in order, keyed by output block. The valid ones are finite and pass the filter."""

    file: KeyedFile
    n_valid: int
    n_non_finite: int
    #: With `bounds`, the rows inside the box.
    n_inside: int


@dataclass(frozen=True)
class Rows:
    """Points that have been read, to be cut into tiles of `tile_points`."""

    #: Ends the names of the stages that sort them.
    suffix: str
    folder: Folder
    slabs: list[Slab]
    tile_points: int

    @property
    def n_rows(self) -> int:
        return sum(sum(slab.file.rows) for slab in self.slabs)

    @property
    def n_valid(self) -> int:
        return sum(slab.n_valid for slab in self.slabs)

    @property
    def n_non_finite(self) -> int:
        return sum(slab.n_non_finite for slab in self.slabs)


class TileSet(NamedTuple):
    """A folder of tiles, and the number of points in each."""

    folder: Folder
    counts: list[int]


class Output(NamedTuple):
    """A store to write in the subfolder `name`, from the records with serials from `first`."""

    name: str
    first: int
    n_rows: int
    chunk_rows: int
    template: Layout


class Written(NamedTuple):
    """The box about each chunk's positions, and each chunk's checksum by its key."""

    bounds: np.ndarray
    checksums: dict[str, int]


@dataclass
class Work:
    """What the stages so far have left for later ones. Each field names the stage that sets it."""

    cloud: Rows = field(init=False)  # read_cloud
    #: The rows of the output: the cloud's own, core points or a sample.
    centres: Rows = field(init=False)  # read_centres, draw_sample
    #: The chunks of the centres' positions and columns, where these are written before the rest.
    rows_written: Written | None = None  # write_rows
    #: Folders of slabs that nothing needs once they are sorted.
    spent: set[Folder] = field(default_factory=set)  # write_rows
    stored: StoredCloud = field(init=False)  # build_tiles, pack_tiles, calibrate, measure_pools
    cloud_tiles: TileSet = field(init=False)  # build_tiles
    centre_tiles: TileSet = field(init=False)  # build_tiles
    #: With its scales settled.
    method: Method = field(init=False)  # choose_radii
    #: The cloud's tiles again, with each point's segment or side.
    linked: Folder | None = None  # link_parts
    #: Gives the predictions from the centres' records and their values.
    classify: Callable[[Records, Records], Records] | None = None  # prepare_model
    values: Scattered = field(init=False)  # compute
    #: The values of the whole cloud, by variable.
    whole: dict[str, np.ndarray] = field(default_factory=dict)  # estimate_cloud
    #: Records by output block. Together they hold every field of the output.
    blocks: list[Grouped] = field(default_factory=list)  # reorder, gather_rows
    outputs: list[Output] = field(init=False)  # label_result, label_cloud, label_files
    written: list[Written] = field(init=False)  # write
    #: Where not all of the input is read: the first serial of each group of centres, and how far
    #: from each group the points lie that bear on its values.
    groups: np.ndarray | None = None  # select_inside, read_files
    reach: dict[int, float] = field(init=False)  # compute
    #: The files of a seamless run that were read, with those to compute first.
    pieces: list[Piece] = field(default_factory=list)  # read_files
    #: The run record, to which any stage may add.
    record: dict[str, Any] = field(default_factory=dict)
