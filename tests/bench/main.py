"""Measures ours beside each baseline, prints the table, and writes build/bench.json and .svg."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

import autoscaler
import control_plane
import data_plane
import many_clusters
import training
from churn import churn
from detached import detached
from plot import plot
from results import Row, table
from rig import stateful_set_controller
from scale import scale
from storage import storage
from support import ROOT, chart, run
from support.kube import LOCAL_CLUSTER


@contextlib.contextmanager
def local_cluster() -> Iterator[None]:
    folder = os.environ.setdefault("CLUSTER_DIR", "/var/tmp/local-cluster-bench")
    os.environ.setdefault("CLUSTER_PORT", "16447")
    os.environ["KUBECONFIG"] = f"{folder}/kubeconfig"
    # That controller runs apart, so that its cost can be measured.
    os.environ["CONTROLLER_MANAGER_FLAGS"] = "--controllers=*,-statefulset-controller"
    try:
        run(ROOT / "hack/up", "--bare")
        chart.apply_crds()
        yield
    finally:
        run(LOCAL_CLUSTER, "down")


def image_sizes(_: int) -> list[Row]:
    archives = sorted((ROOT / "build/images").glob("*.tar"))
    return [Row(f"The image {each.stem}", "MB", [each.stat().st_size / 1e6]) for each in archives]


def main() -> None:
    options: argparse.Namespace
    measures: dict[str, Callable[[int], list[Row]]] = {
        **data_plane.MEASURES,
        **training.MEASURES,
        "start": detached,
        "storage": storage,
        **autoscaler.MEASURES,
        **control_plane.MEASURES,
        **many_clusters.MEASURES,
        "scale": scale,
        "churn": lambda _: churn(options.churn_minutes),
        "images": image_sizes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", choices=list(measures), help="all by default")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--churn-minutes", type=float, default=20)
    options = parser.parse_args()

    rows: list[Row] = []
    with local_cluster():
        for name in options.measures or measures:
            start = time.monotonic()
            with contextlib.ExitStack() as stack:
                if name in [*data_plane.MEASURES, *training.MEASURES, "start"]:
                    chart.install()
                    stack.callback(chart.uninstall)
                    stack.enter_context(stateful_set_controller(throttled=True))
                rows += measures[name](options.repeats)
            print(f"==> {name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
            stored = [
                dataclasses.asdict(row) | {"ratio": row.ratio, "met": row.met} for row in rows
            ]
            (ROOT / "build/bench.json").write_text(json.dumps(stored, indent=1))
    (ROOT / "build/bench.svg").write_text(plot(rows))
    print(table(rows))


if __name__ == "__main__":
    main()
