"""The msvd command, struck when a stage's first task ends: STAGE ACTION ARGUMENTS..."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from msvd_pipeline.cli import log, main
from msvd_pipeline.events import TaskFinished


def fill_disk():
    with suppress(OSError), Path("ballast").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def strike(stage, action):
    report = log.Log.on_event
    struck = []

    def on_event(self, event):
        report(self, event)
        if isinstance(event, TaskFinished) and event.stage == stage and not struck:
            struck.append(event)
            if action == "fill":
                fill_disk()
            else:
                os.kill(os.getpid(), getattr(signal, action))

    log.Log.on_event = on_event


if __name__ == "__main__":
    strike(*sys.argv[1:3])
    main(sys.argv[3:])
