"""The run that this process is the script of, if it is in one."""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._gateway.route import Route, service_address
from . import volume
from .journal import Journals
from .settings import Settings

# The rest of the volume is for the script's folder, its results and its packages.
_JOURNALS_SHARE = 0.75

run: CurrentRun | None = None  # It stays None outside a run's pod.


class CurrentRun:
    """A run as its script sees it. While it catches up, it holds back output that the log has."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._volume = settings, folder
        most_bytes = int(settings.storage_bytes * _JOURNALS_SHARE)
        self.journals = Journals(folder / volume.JOURNALS, most_bytes, self._end_catching_up)
        gateway = service_address(settings.cluster, settings.namespace)
        who = settings.who | {"run": settings.name}
        self.route = Route(settings.cluster, settings.namespace, gateway, direct=True, who=who)
        self._lock, self._progress = threading.Lock(), ""
        self._output: list[int] = []
        if self.journals.has_any_to_play:
            self.route = replace(self.route, is_resuming=True)
            self._output = [os.dup(1), os.dup(2)]
            with (folder / volume.HELD_BACK).open("wb") as file:
                _redirect([file.fileno()] * 2)

    def is_beside(self, cluster: str, namespace: str | None) -> bool:
        return cluster == self._settings.cluster and namespace in (None, self._settings.namespace)

    def note_progress(self, report: Mapping[str, object]) -> None:
        text = json.dumps(report)
        with self._lock, suppress(OSError):  # The journal tells of a full volume.
            if not self._output and text != self._progress and "epoch" in report:
                volume.replace_text(self._volume / volume.PROGRESS, text)
                self._progress = text

    def _end_catching_up(self) -> None:
        with self._lock:
            if self._output:
                _redirect(self._output)
                self._output = []
                (self._volume / volume.HELD_BACK).unlink()
                print("==> The script has caught up, and goes on", file=sys.__stderr__, flush=True)
            if (earlier := self._volume / volume.EARLIER_WORK).exists():
                discard(earlier)


def discard(folder: Path) -> None:
    """Removes a folder by renaming it first, so that no reader sees half of it."""
    doomed = folder.with_name("discarded")
    shutil.rmtree(doomed, ignore_errors=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(doomed), ignore_errors=True)


def _redirect(descriptors: list[int]) -> None:
    for number, stream in enumerate([sys.stdout, sys.stderr], 1):
        stream.flush()
        os.dup2(descriptors[number - 1], number)
