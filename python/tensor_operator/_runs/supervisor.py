"""The first process of a run's pod. It lays out the folder, runs the script, and keeps its log.

Its exit code tells the operator what happened: 0 for success, 1 for an error that another pod would
meet too, and 128 or more for a death that is worth another try.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from . import volume
from .current import discard
from .lines import Lines
from .settings import Settings

_SIGNALLED = 128
_LINGER_SECONDS = 2
_HELD_BACK_LINES = 200


def _keras_home(config: str) -> dict[str, str]:
    """The variable that has Keras read these settings, if there are any."""
    if not config:
        return {}
    Path(home := tempfile.mkdtemp(prefix="keras-"), "keras.json").write_text(config)
    return {"KERAS_HOME": home}


class Supervisor:
    """Makes one pod's attempt at the script, unless an earlier pod has seen it end."""

    def __init__(self, settings_folder: Path, folder: Path) -> None:
        self._settings_folder, self._volume = settings_folder, folder
        self._settings = Settings.read(settings_folder)
        self._work = folder / volume.WORK
        self._environment = {
            # The script is no task of TensorFlow's cluster.
            **{name: value for name, value in os.environ.items() if name != "TF_CONFIG"},
            "PYTHONUSERBASE": str(folder / volume.PACKAGES),
            "PYTHONHASHSEED": str(self._settings.seed % 2**32),
            "PYTHONUNBUFFERED": "1",
            **_keras_home(self._settings.keras_config),
            **self._settings.env,
        }

    def run(self) -> int:
        with (self._volume / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # A pod that was deleted by force may still be there.
            if not (ended := self._volume / volume.ENDED).exists():
                if (code := self._attempt()) >= _SIGNALLED:
                    return code
                os.sync()
                volume.replace_text(ended, str(code))
            code = int(ended.read_text())
            discard(self._volume / volume.JOURNALS)
            if code == 0:
                discard(self._volume / volume.EARLIER_WORK)
            return code

    def _attempt(self) -> int:
        if (self._volume / volume.LOG).exists():
            self._log(["==> The run's pod was lost, so this one catches up with it"])
        try:
            self._lay_out()
        except (OSError, tarfile.TarError) as error:
            self._log([f"==> Cannot unpack the script's folder: {error}"])
            return 1
        if code := self._install():
            return code
        program = ["-m", f"{__package__}.script", str(self._settings_folder), str(self._volume)]
        return self._call("The script", program)

    def _lay_out(self) -> None:
        """Unpacks the folder afresh, so that each pod's script finds it as it was shipped."""
        earlier = self._volume / volume.EARLIER_WORK
        if self._work.exists() and not earlier.exists():
            self._work.rename(earlier)
        discard(self._work)
        small = self._settings_folder / volume.ARCHIVE
        with tarfile.open(small if small.exists() else self._volume / volume.ARCHIVE) as archive:
            archive.extractall(self._work, filter="data")
        volume.replace_text(self._volume / volume.SHIPPED, json.dumps(volume.stamps(self._work)))

    def _install(self) -> int:
        packages = self._volume / volume.PACKAGES
        if not self._settings.requirements or (packages / "installed").exists():
            return 0
        discard(packages)
        command = ["-m", "pip", "install", "--user", "--no-cache-dir", "--no-input"]
        command += ["--no-warn-script-location", "--disable-pip-version-check"]
        code = self._call("pip", [*command, *self._settings.requirements])
        if code == 0:
            packages.mkdir(exist_ok=True)
            os.sync()
            volume.replace_text(packages / "installed", "")
        return code

    def _call(self, what: str, arguments: Sequence[str]) -> int:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self._work,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        copier = threading.Thread(target=self._copy, args=[process.stdout], daemon=True)
        copier.start()
        status = process.wait()
        copier.join(_LINGER_SECONDS)  # A process that it left behind may hold the pipe open.
        if (held_back := self._volume / volume.HELD_BACK).exists():
            lines = Lines()
            self._log([*lines.add(held_back.read_bytes()), *lines.add(b"")][-_HELD_BACK_LINES:])
            held_back.unlink()
        if status < 0:
            self._log([f"==> {what} was killed by signal {-status}; if by 9, memory may be short"])
            return _SIGNALLED - status
        if status > 0:
            self._log([f"==> {what} exited with code {status}"])
        return min(status, 1)

    def _copy(self, pipe: BufferedReader) -> None:
        lines = Lines()
        while True:
            self._log(lines.add(data := pipe.read1()))
            if not data:
                return

    def _log(self, lines: Iterable[str]) -> None:
        if data := "".join(f"{it}\n" for it in lines).encode():
            with suppress(OSError), (self._volume / volume.LOG).open("ab") as log:
                log.write(data)
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def main(settings_folder: Path, folder: Path, termination_message: Path) -> int:
    # The script dies with the pod, and gets no chance to do what it would not do undisturbed.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(_SIGNALLED + number))
    code = Supervisor(settings_folder, folder).run()
    if code == 0 and (progress := folder / volume.PROGRESS).exists():
        termination_message.write_text(progress.read_text())  # `status` then needs no pod.
    deadline = time.monotonic() + _LINGER_SECONDS
    while volume.is_in_use() and time.monotonic() < deadline:
        time.sleep(0.05)
    return code


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
