"""What a run tells whoever watches it. The pipeline itself never prints."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class StageStarted:
    """A stage of `total` tasks begins. An earlier run has finished `done` of them."""

    stage: str
    total: int
    done: int = 0


@dataclass(frozen=True)
class TaskFinished:
    """`done` of the stage's `total` tasks are now finished."""

    stage: str
    total: int
    done: int


@dataclass(frozen=True)
class StageFinished:
    stage: str
    seconds: float
    retries: int = 0


@dataclass(frozen=True)
class Notice:
    """Something worth a line in the log, such as a resumed run or a lost worker."""

    message: str


Event = StageStarted | TaskFinished | StageFinished | Notice
OnEvent = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a run that nobody watches."""
