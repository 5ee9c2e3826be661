"""The attribute `origin`: how the inputs looked, so that an export can give them that form again.

Its keys are `frame`, the name of the system computed in; `crs` and `conversion`, the inputs' system
and the way from it; `originals`, the columns that hold coordinates as read; `columns`, their order;
`las`, packed headers; and with several inputs `sources`, the same for each input, compressed.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

from msvd_pipeline.readers.crs import same_crs

Origin = dict[str, Any]

_OF_A_SOURCE = ("crs", "conversion", "originals", "columns", "las", "all_las")
_LONG_TEXT = 100


def join_origins(origins: Sequence[Origin], frame_crs: str | None = None) -> Origin:
    """The origin of several inputs, from that of each. An input without points has `{}`.

    Inputs that differ in system or units have no one form to go back to, and so keep `frame_crs`.
    """
    filled = [origin for origin in origins if origin]
    if len(origins) == 1 or not filled:
        return origins[0]
    first = filled[0]
    joined = {key: value for key, value in first.items() if key not in ("las", "all_las")}
    joined["columns"] = list(dict.fromkeys(n for each in filled for n in each.get("columns", [])))
    is_alike = all(_same_form(origin, first) for origin in filled)
    if not is_alike:
        joined |= {"crs": frame_crs, "originals": {}}
        joined.pop("conversion", None)
    own = [
        {key: origin[key] for key in _OF_A_SOURCE if key in origin}
        | ({"las": las_headers(origin)} if "las" in origin else {})
        for origin in origins
    ]
    if headers := [origin["las"][0] for origin in filled if "las" in origin]:
        joined["las"] = headers[:1]
        joined["all_las"] = is_alike and all(origin.get("all_las") for origin in filled)
    return joined | {"sources": _compress(own)}


def _same_form(one: Origin, other: Origin) -> bool:
    def axes(origin: Origin) -> list[Any]:
        return [origin.get("originals"), list(origin.get("conversion", {}).get("factors", ()))]

    return axes(one) == axes(other) and same_crs(one.get("crs"), other.get("crs"))


def source_origins(origin: Origin, n_sources: int) -> list[Origin]:
    """The origin of each input: the reverse of `join_origins`.

    An ingested store is one input, however many files it was made from. In a store of the first
    release, every input has the origin of the whole.
    """
    if n_sources == 1 or "sources" not in origin:
        return [origin] * n_sources
    common = {k: v for k, v in origin.items() if k not in (*_OF_A_SOURCE, "sources")}
    return [own and common | own for own in _expand(origin)]


def _expand(origin: Origin) -> list[Origin]:
    texts, origins = zlib.decompress(base64.b64decode(origin["sources"])).split(b"\n")
    pool = json.loads(texts)
    return json.loads(origins, object_hook=lambda d: pool[d["="]] if "=" in d else d)


def las_headers(origin: Origin) -> list[dict[str, Any]]:
    """The packed header of each LAS input. Only the first is sure to hold more than its `grid`."""
    sources = _expand(origin) if "sources" in origin else [origin]
    return [header for source in sources for header in source.get("las", [])]


def _compress(origins: list[Origin]) -> str:
    """The tiles of a survey share long texts, which are kept once."""
    pool: dict[str, int] = {}

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shorten(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(shorten, value))
        is_long = isinstance(value, str) and len(value) > _LONG_TEXT
        return {"=": pool.setdefault(value, len(pool))} if is_long else value

    short = json.dumps(shorten(origins))
    return base64.b64encode(zlib.compress(f"{json.dumps(list(pool))}\n{short}".encode())).decode()
