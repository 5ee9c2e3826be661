"""Records in memory: arrays by name, all with the same number of rows."""

from collections.abc import Sequence

import numpy as np

from msvd.interface import kernel

Records = dict[str, np.ndarray]


def take(records: Records, rows: np.ndarray) -> Records:
    return {name: values.take(rows, axis=0) for name, values in records.items()}


def concatenate(pieces: Sequence[Records]) -> Records:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def as_items(values: np.ndarray) -> np.ndarray:
    """A view with each row as one item, which NumPy can sort, and moves several times faster."""
    return values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]


def group(records: Records, keys: np.ndarray) -> tuple[Records, np.ndarray]:
    """The records in stable order of their keys, and the count of each key from 0 up."""
    counts = np.bincount(keys)
    if (keys[:-1] <= keys[1:]).all():
        return records, counts
    order = np.empty(len(keys), np.int64)
    _sort_by_key(keys, np.cumsum(counts) - counts, order)
    return take(records, order), counts


@kernel
def _sort_by_key(keys: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    """The stable order of `keys`, given the first place of each."""
    for i in range(len(keys)):
        order[places[keys[i]]] = i
        places[keys[i]] += 1
