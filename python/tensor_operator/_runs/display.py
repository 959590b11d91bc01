"""Shows a run on the user's terminal: its lines, and under them a progress bar."""

import sys

from tqdm import tqdm

from .lines import printable
from .status import Status

_LOGS_SHOWN = 4


def summary(status: Status) -> str:
    """What follows the bar: the speed, the time left and the first logs."""
    parts = [f"{status.steps_per_second:.3g} steps/s"] if status.steps_per_second else []
    if status.seconds_left is not None:
        parts.append(f"{tqdm.format_interval(status.seconds_left)} left")
    logs = sorted(status.logs.items(), key=lambda it: not it[0].endswith("loss"))[:_LOGS_SHOWN]
    return printable(", ".join([*parts, *(f"{name} {value:.4g}" for name, value in logs)]))


class Display:
    """Prints a run's lines, and on a terminal or in a notebook a progress bar under them."""

    def __init__(self, *, is_wanted: bool) -> None:
        self.is_shown = is_wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._bar = tqdm(bar_format="{desc}", disable=not self.is_shown, dynamic_ncols=True)

    def print(self, line: str) -> None:
        tqdm.write(printable(line))
        sys.stdout.flush()

    def show(self, status: Status) -> None:
        bar = self._bar
        if status.epoch is not None:
            bar.total, bar.n = status.steps, status.step
            bar.desc, bar.postfix = f"Epoch {status.epoch}/{status.epochs}", summary(status)
            bar.bar_format = "{desc} |{bar}| {n_fmt}/{total_fmt}{postfix}"
        elif status.phase != "Running" or bar.total is None:
            reason = f": {status.message}" if status.message and not status.has_ended else ""
            bar.total, bar.bar_format = None, "{desc}"
            bar.desc = " ".join(printable(status.phase + reason).split())
        bar.refresh()

    def close(self) -> None:
        self._bar.close()
