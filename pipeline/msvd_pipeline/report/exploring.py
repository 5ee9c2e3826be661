"""Writing the interactive page of a stored result."""

from msvd.explorer import explore
from msvd_pipeline.report.page import check_page_target
from msvd_pipeline.storage import locations
from msvd_pipeline.store import open_result


def write_explorer(result: str, path: str, points: int, overwrite: bool) -> None:
    """An earlier such page is replaced, and any other only with `overwrite`."""
    check_page_target(path, "explorer", overwrite)
    page = explore(open_result(result), points, locations.base_name(result))
    with locations.creating(path) as draft:
        page.save(draft)
