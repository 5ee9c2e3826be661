"""Job files: settings in TOML."""

from __future__ import annotations

import json
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msvd.errors import InputError
from msvd_pipeline.config import GROUPS, RIVALS, Settings, make_settings
from msvd_pipeline.storage.locations import absolute

PATH_KEYS = (
    *("input", "at", "model", "output", "work_dir", "exports", "report"),
    *("tls_ca_file", "tls_cert", "tls_key"),
)


def load_job(path: str | os.PathLike[str], **overrides: Any) -> Settings:
    """The settings of a job file, with `overrides` in place of its own values."""
    values = _read(Path(path))
    for rivals in RIVALS:
        if overrides.keys() & rivals:
            values = {k: v for k, v in values.items() if k not in rivals or k in overrides}
    values = _with_paths(values, lambda item: str(Path(path).parent / os.path.expanduser(item)))
    for key, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key] = values[key] | value if both_tables else value
    try:
        return make_settings(**values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def with_absolute_paths(settings: Settings) -> Settings:
    given = {key: getattr(settings, key) for key in settings.model_fields_set & set(PATH_KEYS)}
    return settings.replace(**_with_paths(given, absolute))


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and a Windows path single ones."
        ) from error


def _with_paths(values: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """`values` with `change` applied to each local path. Wrong types are left for validation."""

    def visit(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [visit(item) for item in value]
        return change(value) if value and isinstance(value, str) and "://" not in value else value

    return {key: visit(value) if key in PATH_KEYS else value for key, value in values.items()}


def job_text(settings: Settings, path: str, notes: Mapping[str, str]) -> str:
    """A job file to be saved at `path`: the given settings, then all others as comments."""
    folder = os.path.realpath(os.path.dirname(path))
    given = _with_paths(
        settings.model_dump(mode="json", exclude_unset=True, exclude_none=True),
        lambda item: item if os.path.isabs(item) else os.path.relpath(item, folder),
    )
    lines = ["# Run with `msvd run` and this file's name. Paths are relative to this file."]
    for title, group in GROUPS.items():
        lines += ["", f"# --- {title} ---"]
        for key, field in group.model_fields.items():
            lines += ["", f"# {field.description}", *([f"# {notes[key]}"] if key in notes else [])]
            if key in given:
                lines.append(f"{key} = {_toml(given[key])}")
            else:
                lines.append(f"# {key} = {_toml((field.examples or [field.default])[0])}")
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
