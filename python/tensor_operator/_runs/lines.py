"""Turns what a program writes for a terminal into plain lines for a log. No I/O."""

import codecs
import re

_MOST_CHARACTERS = 64 * 1024
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Leaves out colours, and whatever else a terminal would obey. Tabs and newlines stay."""
    return _CONTROLS.sub("", text)


class Lines:
    """Splits output into lines. Of one that is redrawn, as by a progress bar, it keeps the last."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def add(self, data: bytes) -> list[str]:
        """Returns the lines that are now whole. No data means that no more will come."""
        text = self._unfinished + self._decoder.decode(data, final=not data)
        *whole, rest = map(_last_state, text.split("\n"))
        if rest and (not data or len(rest) > _MOST_CHARACTERS):
            whole, rest = [*whole, rest], ""
        self._unfinished = rest
        return list(map(printable, whole))


def _last_state(line: str) -> str:
    return line[line.rstrip("\r").rfind("\r") + 1 :]
