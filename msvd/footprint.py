"""The memory that a result takes, known before it is computed."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from msvd.dimension import tangent_size
from msvd.errors import InputError
from msvd.memory import free_memory, show_bytes
from msvd.method import Method
from msvd.outputs import allocate_results
from msvd.scales import LADDER_STEPS
from msvd.variables import VARIABLES

# Less than this fits wherever msvd can be imported, and is not worth a look at the limits.
_SURELY_FITS = 50_000_000


def result_bytes(n_axes: int, method: Method) -> int:
    """The most that the values of one centre take."""
    if not method.scales:
        method = replace(method, radii=tuple(range(1, LADDER_STEPS + 1)))
    total = sum(array.nbytes for array in allocate_results(1, n_axes, method))
    if not method.estimate:
        return total
    sizes = {"axis": n_axes, "tangent": tangent_size(n_axes, method)}
    absent = {"position", "row", "source"} | (set() if method.denoise else {"denoised"})
    absent |= {"predicted_class", "predicted_probability"}
    absent |= set() if method.segment else {"segment", "singularity"}
    for name, variable in VARIABLES.items():
        of_point = variable.dims[:1] == ("point",) and "scale" not in variable.dims
        if of_point and name not in absent:
            values = math.prod(sizes[dim] for dim in variable.dims[1:])
            total += values * np.dtype(variable.dtype or method.dtype).itemsize
    return total


def check_fits(n_centres: int, n_axes: int, method: Method) -> None:
    """Refuse a result that would have the process killed for lack of memory."""
    needed = n_centres * result_bytes(n_axes, method)
    if needed > _SURELY_FITS and needed > (free := free_memory()):
        raise InputError(
            f"The result needs {show_bytes(needed)} of memory, and {show_bytes(free)} are left. "
            "msvd.run writes a result of any size to disk; or ask for fewer scales or centres."
        )
