"""`python -m tensor_operator` starts a script beside a cluster, and looks after such runs."""

import argparse
import shlex
import sys
from collections.abc import Callable, Sequence

from . import __version__, _run
from ._errors import ClusterError
from ._runs.lines import printable

Options = argparse.Namespace
_PROGRAM = "python -m tensor_operator"
_INTERRUPTED = 130


def _start(options: Options) -> int:
    if wrong := [it for it in options.env if "=" not in it]:
        raise ValueError(f"--env must be NAME=VALUE, not {wrong[0]!r}")
    amounts = {it: getattr(options, it) for it in ("cpu", "memory") if getattr(options, it)}
    run = _run.start(
        options.cluster,
        options.script,
        options.args,
        name=options.name,
        requirements=options.requirements,
        image=options.image,
        env=dict(it.split("=", 1) for it in options.env),
        resources={"requests": amounts, "limits": amounts} if amounts else None,
        storage=options.storage,
        storage_class=options.storage_class,
        namespace=options.namespace,
        context=options.context,
    )
    print(run.name, flush=True)
    if options.attach:
        return _follow(run)
    where = [
        f"--{it}={value}" for it in ("namespace", "context") if (value := getattr(options, it))
    ]
    command = shlex.join(["attach", run.name, *where])
    print(f"It no longer needs this machine. To follow it: {_PROGRAM} {command}", file=sys.stderr)
    return 0


def _find(options: Options) -> _run.Run:
    return _run.attach(options.name, namespace=options.namespace, context=options.context)


def _follow(run: _run.Run) -> int:
    try:
        status = run.follow()
    except KeyboardInterrupt:
        print(f"\nDetached. The run {run.name} goes on.", file=sys.stderr)
        return _INTERRUPTED
    print(f"{run.name}: {status.phase}", file=sys.stderr)
    return int(status.phase != "Succeeded")


def _list(options: Options) -> None:
    rows = [["NAME", "CLUSTER", "PHASE", "RESTARTS", "SCRIPT", "USER", "STARTED", "WAITS FOR"]]
    for run, status in _run.overview(options.namespace, options.context):
        cells = [run.name, run.cluster, status.phase, str(status.restarts), run.script, run.user]
        cells += [run.started, "" if status.has_ended else status.message]
        rows.append([" ".join(printable(it).split()) for it in cells])
    widths = [max(map(len, it)) for it in zip(*rows, strict=True)]
    for row in rows:
        print("   ".join(it.ljust(width) for it, width in zip(row, widths, strict=True)).rstrip())


def _download(options: Options) -> None:
    paths = _find(options).download(options.name if options.folder is None else options.folder)
    for path in paths:
        print(printable(str(path)))
    if not paths:
        print("The script has written no file under its folder.", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(_PROGRAM, description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, text: str, action: Callable[[Options], int | None], *operands: str
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.set_defaults(action=action)
        for operand in operands:
            command.add_argument(operand, metavar=operand.upper())
        command.add_argument("-n", "--namespace", help="else that of the context")
        command.add_argument("--context", help="the kubeconfig's context to use")
        return command

    text = "Ship a script's folder, and run it beside a cluster. Its own arguments follow --"
    start = add("start", text, _start, "cluster", "script")
    start.add_argument("--name", help="else the script's, with a random ending")
    start.add_argument("-r", "--requirements", metavar="FILE", help="for pip, in that folder")
    start.add_argument("--image", help="else the chart's driverImage")
    start.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE")
    start.add_argument("--cpu", help="the pod's request and limit, such as 2")
    start.add_argument("--memory", help="the pod's request and limit, such as 8Gi")
    start.add_argument("--storage", default="10Gi", help="the size of its volume; 10Gi")
    start.add_argument("--storage-class", help="else the default one")
    start.add_argument("-a", "--attach", action="store_true", help="follow it at once")
    text = "Follow a run's log and progress until it ends. Ctrl-C leaves it running"
    add("attach", text, lambda it: _follow(_find(it)), "name")
    add("list", "List the namespace's runs", _list)
    download = add("download", "Copy what the script wrote under its folder", _download, "name")
    download.add_argument("folder", nargs="?", metavar="FOLDER", help="else the run's name")
    add("cancel", "Stop a run, and keep its log and files", lambda it: _find(it).cancel(), "name")
    add("delete", "Remove a run, with its log and files", lambda it: _find(it).delete(), "name")
    return parser


def main(words: Sequence[str]) -> int:
    at = words.index("--") if "--" in words[1:] and words[0] == "start" else len(words)
    options = _parser().parse_args(words[:at], Options(args=words[at + 1 :]))
    try:
        return options.action(options) or 0
    except (ClusterError, ValueError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
