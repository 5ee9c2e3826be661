"""Flags, made from the settings model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from msvd_pipeline.config import GROUPS, TABLES, Settings

ALL_SETTINGS = [name for group in GROUPS.values() for name in group.model_fields]
_REPEATABLE = {"input", "at", "exports", *TABLES}


class SettingsCommand(click.Command):
    """A command whose help lists its flags by group."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        records = {flag.name: flag.get_help_record(ctx) for flag in flags}
        sections: dict[str, Iterable[Any]] = {
            title: group.model_fields for title, group in GROUPS.items()
        }
        sections["Options"] = [name for name in records if name not in ALL_SETTINGS]
        for title, names in sections.items():
            if rows := [record for name in names if (record := records.get(name))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def command(settings: Iterable[str]) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function a command that has a flag for each of these settings."""
    return click.command(cls=SettingsCommand, params=[_flag(name) for name in settings])


def _flag(name: str) -> click.Option:
    field = Settings.model_fields[name]
    flag = "--" + name.replace("_", "-")
    text = str(field.description)
    if field.annotation is bool:
        return click.Option([f"{flag}/--no-{flag[2:]}"], help=text)
    if name in TABLES:
        text += f" Keys: {', '.join(TABLES[name].model_fields)}."
    if name in _REPEATABLE:
        text += " Can be repeated."
    if field.default not in (None, ()):
        text += f" Default: {field.default}."
    spellings = ["-o", flag] if name == "output" else [flag]
    return click.Option(spellings, help=text, metavar=_example(name), multiple=name in _REPEATABLE)


def _example(name: str) -> str:
    field = Settings.model_fields[name]
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    if name in TABLES:
        return "KEY=VALUE"
    example = (field.examples or [name.upper()])[0]
    text = ",".join(map(str, example)) if isinstance(example, list) else str(example)
    return f"'{text}'" if " " in text else text


def given_flags() -> dict[str, Any]:
    """The settings that the command line spells out. Only these override a job file."""
    ctx = click.get_current_context()
    return {
        name: _table(name, value) if name in TABLES else value
        for name, value in ctx.params.items()
        if name in ALL_SETTINGS and ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _table(name: str, pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.UsageError(f"--{name} takes KEY=VALUE, such as cores=8, not '{pair}'")
    return dict(pair.split("=", 1) for pair in pairs)
