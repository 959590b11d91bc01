"""Notices when one training meets workers that may round differently from each other."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .._gateway.membership import Task

# A worker's traits that affect rounding, by name, as it reports them. An old worker reports none.
Kind = Mapping[str, str]
_MOST_NAMED = 3

log = logging.getLogger("tensor_operator")


def kind_from(traits: Iterable[str]) -> Kind:
    return {name: value for name, _, value in (it.partition(": ") for it in traits)}


class Kinds:
    """The kinds of all the workers that a training has used. It warns of a mixture once."""

    def __init__(self) -> None:
        self._met: dict[Task, Kind] = {}
        self._has_warned = False

    def meet(self, kinds: Mapping[Task, Kind]) -> None:
        if self._has_warned:
            return
        self._met |= kinds
        names = dict.fromkeys(name for kind in self._met.values() for name in kind)
        differences = [it for it in map(self._difference_in, names) if it]
        if names and (unknown := [task for task, kind in self._met.items() if not kind]):
            differences.append(f"an earlier release, of unknown kind, is on {self._named(unknown)}")
        if differences:
            self._has_warned = True
            log.warning(
                "these workers are of different kinds, so the result's last bits may depend on"
                " which one does what: %s. To repeat a result exactly, give the job one image, one"
                " set of variables and one type of node",
                "; ".join(differences),
            )

    def _difference_in(self, trait: str) -> str | None:
        having = defaultdict[str, list[Task]](list)
        for task, kind in self._met.items():
            if kind:
                having[kind.get(trait, "none")].append(task)
        if len(having) == 1:
            return None
        values = (f"{value} on {self._named(tasks)}" for value, tasks in having.items())
        return f"{trait} is {', but '.join(values)}"

    def _named(self, tasks: list[Task]) -> str:
        """The tasks' names as a phrase. One that a namesake has replaced is "the earlier" one."""
        latest = {str(it): it for it in self._met}
        names = [f"{'the earlier ' * (latest[str(it)] != it)}{it}" for it in sorted(tasks)]
        if more := names[_MOST_NAMED:]:
            names[_MOST_NAMED:] = [f"{len(more)} more"]
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
