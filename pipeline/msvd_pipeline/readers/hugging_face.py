"""The files of a Hugging Face dataset's folder, as `save_to_disk` or the Hub lays it out."""

from __future__ import annotations

from collections.abc import Collection

from msvd_pipeline.readers.access import parsing, read_json
from msvd_pipeline.storage.locations import base_name, join

_FORMAT = "a saved dataset"
_HUB_FOLDERS = ("data", "default", "train", "validation", "test")


def saved_parts(folder: str, names: Collection[str]) -> list[str]:
    """The splits or shards of a saved dataset. Other Arrow files in its folder are caches."""
    if "dataset_dict.json" in names:
        with parsing(folder, _FORMAT):
            listed = list(read_json(join(folder, "dataset_dict.json"), _FORMAT)["splits"])
    elif "state.json" in names and "dataset_info.json" in names:
        with parsing(folder, _FORMAT):
            shards = read_json(join(folder, "state.json"), _FORMAT)["_data_files"]
            listed = [shard["filename"] for shard in shards]
    else:
        return []
    return [join(folder, base_name(str(name))) for name in listed]


def hub_folders(folder: str, names: Collection[str]) -> list[str]:
    """The subfolders in which a repository of the Hub keeps its splits."""
    return [join(folder, name) for name in _HUB_FOLDERS if name in names]
