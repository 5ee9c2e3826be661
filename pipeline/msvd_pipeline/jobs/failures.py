"""Any exception as one line for an operator."""

from msvd.errors import InputError
from msvd_pipeline.jobs.lock import OutputBusyError
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.storage.retries import RunError


def explain(error: BaseException) -> str:
    if isinstance(error, InputError | RunError | OutputBusyError):
        return redact(str(error))
    if isinstance(error, MemoryError):
        return "Out of memory. Set a lower --memory, and run again."
    text = redact(f"{type(error).__name__}: {error}")
    return text if isinstance(error, OSError) else f"{text} (MSVD_DEBUG=1 shows where)"
