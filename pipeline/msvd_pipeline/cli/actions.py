"""What each subcommand does. `flags` are the settings given on the command line."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msvd.errors import InputError
from msvd_pipeline import jobs, readers, store
from msvd_pipeline.cli import estimates, summaries
from msvd_pipeline.cli.log import as_json
from msvd_pipeline.cli.session import Session
from msvd_pipeline.config import Settings, make_settings
from msvd_pipeline.jobs.abutting import abut
from msvd_pipeline.jobs.jobfile import job_text, load_job
from msvd_pipeline.readers.crs import crs_name
from msvd_pipeline.run import planning
from msvd_pipeline.storage import locations

Flags = dict[str, Any]


def run(session: Session, flags: Flags, arguments: Sequence[str]) -> None:
    settings = _settings(arguments, flags)
    session.use_log(settings.log_format)
    outcome = jobs.run_job(settings, on_event=session.log.on_event)
    session.log.result(
        summaries.of_files(outcome) if settings.each else summaries.of_run(outcome.results[""]),
        results=[vars(result) for result in outcome.results.values()],
        failed=list(outcome.failures),
    )
    outcome.raise_for_failures()


def plan(session: Session, flags: Flags, arguments: Sequence[str], json: bool) -> None:
    settings = _settings(arguments, flags)
    if settings.each:
        largest = max(readers.expand(settings.input), key=lambda f: readers.identity(f)["bytes"])
        session.log.write("info", f"Files run one by one. This is the largest: {largest}")
        settings = settings.replace(input=largest)
    if worker := settings.slurm or settings.kubernetes:
        session.log.write("info", "No workers are started: this plan is for one of them.")
        settings = settings.replace(workers=worker.cores, memory=worker.memory)
    if settings.scheduler:
        from msvd_pipeline.cluster import open_cluster

        with open_cluster(settings) as client:
            planned = planning.plan(settings, client)
    else:
        planned = planning.plan(settings)
    session.log.result(
        as_json(dataclasses.asdict(planned), 2) if json else summaries.of_plan(planned)
    )


def dimension(
    session: Session, flags: Flags, arguments: Sequence[str], by: str | None, json: bool
) -> None:
    from msvd_pipeline.dimension import find_dimensions

    answers = find_dimensions(_settings(arguments, flags), by)
    if by is None:
        text = as_json(answers[None], 2) if json else estimates.of_cloud(answers[None])
    else:
        named = {"" if label is None else str(label): each for label, each in answers.items()}
        text = as_json(named, 2) if json else estimates.of_labels(by, named)
    session.log.result(text)


def ingest(session: Session, flags: Flags, arguments: Sequence[str]) -> None:
    settings = _settings(arguments, flags)
    session.use_log(settings.log_format)
    result = jobs.run_ingest(settings, session.log.on_event)
    session.log.result(summaries.of_run(result), results=[dataclasses.asdict(result)])


def info(session: Session, flags: Flags, paths: Sequence[str], verify: bool, json: bool) -> None:
    options = make_settings(**flags).read_options()
    for path in paths:
        problems = store.verify(path) if verify else []
        if problems:
            session.log.result(as_json({"problems": problems}, 2) if json else "\n".join(problems))
            raise InputError(f"{path} is damaged. Run its job again with --repair.")
        if store.is_msvd_store(path):
            facts = store.describe(path) | {"crs": _stored_crs(path)}
            text = summaries.of_record(path, facts)
        else:
            facts = readers.describe(path, options)
            text = summaries.of_input(path, facts)
        if verify:
            facts, text = facts | {"problems": []}, f"{text}\nEvery chunk is present and sound."
        session.log.result(as_json(facts, 2) if json else text)


def export(session: Session, flags: Flags, result: str, file: str) -> None:
    from msvd_pipeline import export as exporting

    settings = make_settings(**flags)
    options = settings.export_options()
    written = exporting.export(result, file, overwrite=settings.overwrite, **options)
    session.log.result("\n".join(f"Wrote {path}" for path in written))


def report(session: Session, flags: Flags, result: str, file: str | None) -> None:
    from msvd_pipeline.report import write_report

    file = file or f"{result.rstrip('/').removesuffix('.zarr')}.html"
    write_report(result, file, make_settings(**flags).overwrite)
    session.log.result(f"Wrote {file}")


def explore(session: Session, flags: Flags, result: str, file: str | None, points: int) -> None:
    from msvd_pipeline.report.exploring import write_explorer

    file = file or f"{result.rstrip('/').removesuffix('.zarr')}-explore.html"
    write_explorer(result, file, points, make_settings(**flags).overwrite)
    session.log.result(f"Wrote {file}")


def train(session: Session, flags: Flags, *arguments: Any) -> None:
    from msvd_pipeline.cli import classifying

    classifying.train(session, flags, *arguments)


def init(session: Session, flags: Flags, arguments: Sequence[str]) -> None:
    if _is_job_file(flags.get("output", "")):
        arguments = [*arguments, flags.pop("output")]
    path, inputs = _split(arguments, flags)
    job = Path(path or "job.toml")
    if job.exists() and not flags.pop("overwrite", False):
        raise InputError(f"{job} exists. Name another job file, or pass --overwrite.")
    settings = _settings(inputs, {key: flags[key] for key in flags.keys() - {"input"}})
    files = readers.expand(settings.input)
    planned = planning.plan(settings.replace(input=files[0]) if settings.each else settings)
    scales = planned.scale_kind
    output = "results/{stem}.zarr" if settings.each else f"{_name_for(files)}-msvd.zarr"
    settings = settings.replace(
        **{scales: planned.scales or None, "output": settings.output or str(job.parent / output)}
    )
    if settings.each and "seamless" not in flags and abut(files, settings):
        with suppress(InputError):  # not with settings that it refuses
            settings = settings.replace(seamless=True)
    counts = ", ".join(f"{count:,.0f}" for count in planned.expected_neighbors)
    notes = {"radii": f"These hold about {counts} points."} if counts and scales == "radii" else {}
    job.parent.mkdir(parents=True, exist_ok=True)
    job.write_text(job_text(settings, str(job), notes), encoding="utf-8")
    session.log.result(f"Wrote {job}. Edit it, then: msvd run {job}")


def compile(session: Session, flags: Flags, axes: Sequence[int], families: Sequence[str]) -> None:
    from msvd_pipeline.precompile import fill_cache

    folder = fill_cache(axes, families, lambda message: session.log.write("info", message))
    session.log.result(f"The kernels are in {folder}")


def demo(session: Session, flags: Flags, folder: str) -> None:
    from msvd_pipeline.demo import run_demo

    session.log.result(f"Open {run_demo(folder, session.log.on_event)} in a browser.")


def _stored_crs(path: str) -> str | None:
    mapping = store.open_result(path).variables.get("spatial_ref")
    return None if mapping is None else crs_name(mapping.attrs["crs_wkt"])


def _name_for(files: Sequence[str]) -> str:
    if len(files) == 1:
        return readers.stem_of(files[0])
    return locations.base_name(locations.split(files[0])[0])


def _is_job_file(path: str) -> bool:
    return path.lower().endswith(".toml")


def _split(arguments: Sequence[str], flags: Flags) -> tuple[str | None, list[str]]:
    """The job file among the arguments, and the inputs."""
    named = [argument for argument in arguments if _is_job_file(argument)]
    if len(named) > 1:
        raise InputError(f"Give one job file, not {' and '.join(named)}.")
    inputs = [argument for argument in arguments if argument not in named]
    for argument in inputs:
        if re.fullmatch(r"[\d.,]+", argument) and not Path(argument).exists():
            raise InputError(f"'{argument}' is no input. Write lists without spaces: --radii 1,2")
    return next(iter(named), None), [*inputs, *flags.get("input", ())]


def _settings(arguments: Sequence[str], flags: Flags) -> Settings:
    job, inputs = _split(arguments, flags)
    values = flags | ({"input": inputs} if inputs else {})
    settings = load_job(job, **values) if job else make_settings(**values)
    if settings.input is None:
        raise InputError("No input is given. Name files, or a job file that has `input`.")
    return settings
