"""A job that takes all its input as one cloud."""

from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.jobs import pointer, products, templates
from msvd_pipeline.jobs.job import Job, JobOutcome
from msvd_pipeline.jobs.lock import OutputLock
from msvd_pipeline.run import resuming


def run_whole(job: Job) -> JobOutcome:
    settings = job.settings
    if settings.exports and isinstance(settings.input, list):
        files = products.without_own_exports(readers.expand(settings.input), settings)
        # If nothing else is left, the checks below say that an export is an input.
        settings = settings.replace(input=files or settings.input)
    dated = templates.DATE in job.template
    date = _date_to_use(settings, job.today) if dated else job.today
    settings = templates.fill_settings(settings, templates.STEM, date)
    products.check_products(settings)
    idle = settings.names_cluster and not resuming.may_need_work(settings)
    result = job.update(settings, None if idle else job.client)
    if dated:
        pointer.point_to(job.template, result.output, date)
    return JobOutcome({"": result})


def _date_to_use(settings: Settings, today: str) -> str:
    """Today, unless the latest output is still current, or was cut short and can be finished."""
    dates = [date for _, date in templates.in_use(str(settings.output)) if date <= today]
    latest = max(dates, default=today)
    if latest == today:
        return today
    earlier = templates.fill_settings(settings, "", latest)
    found = resuming.inspect(earlier.replace(repair=False))
    if found.status == "current" or (found.status == "absent" and found.resumable):
        return latest
    with OutputLock(str(earlier.output)):
        found.clean_up()
    return today
