"""The families of processors that kernels are compiled for.

All processors of a family run the same machine code, so they share one cache.
"""

from __future__ import annotations

import platform
from typing import NamedTuple

from numba import config
from numba.core.codegen import get_host_cpu_features


class Family(NamedTuple):
    """A name for users, LLVM's name, and the features that code may use beyond the next family."""

    name: str
    cpu: str
    features: str


_X86 = [
    Family("avx512", "x86-64-v4", "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"),
    Family("avx2", "x86-64-v3", "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"),
    Family("sse4", "x86-64-v2", "+sse4.2,+popcnt,+cx16,+sahf"),
    Family("sse2", "x86-64", "+sse2"),
]
_OTHER = [Family("generic", "generic", "")]
# Those of this architecture, from the newest down.
FAMILIES = _X86 if platform.machine().lower() in ("x86_64", "amd64") else _OTHER


def family_of(features: str) -> Family:
    """The newest family whose first feature is listed, and none of whose others is ruled out."""
    listed = features.split(",")
    for i, family in enumerate(FAMILIES):
        needed = ",".join(older.features for older in FAMILIES[i:])
        first, lacking = needed.split(",")[0], needed.replace("+", "-").split(",")
        if first in listed and not set(lacking) & set(listed):
            return family
    return FAMILIES[-1]


_CHOSEN: str | None = config.CPU_FEATURES  # type: ignore[attr-defined]
FAMILY = family_of(get_host_cpu_features() if _CHOSEN is None else _CHOSEN)
