"""A worker that reads TFRecords from SeaweedFS, beside curl. All of them are on loopback."""

import os
import re
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import tensor_operator
from results import Row, alternate
from support.loopback import Loopback
from support.s3 import S3Server

MIB = 2**20
SIZE = 1024 * MIB
RANGE = 8 * MIB
RECORD = MIB // 8
CACHE_MIB = 256


def upload_records(tf: Any, s3: Any, folder: str, name: str, size: int) -> int:
    path = Path(folder, name)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(size // RECORD):
            writer.write(os.urandom(RECORD - 16))  # The rest is the record's frame.
    s3.curl(name, "-T", path)
    path.unlink()
    return size // RECORD


def status_mib(worker: Any, field: str) -> float:
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def storage(repeats: int) -> list[Row]:
    import tensorflow as tf

    # With autotuning, an epoch's end can wait for the tuner's next round, which is up to a second.
    options = tf.data.Options()
    options.autotune.enabled = False

    def count_pieces(url: Any) -> Any:
        """Like the download, this does nothing with what it has read."""
        pieces = tf.data.FixedLengthRecordDataset(url, RECORD).enumerate(1)
        return pieces.skip(SIZE // RECORD - 1).with_options(options).get_single_element()[0]

    def count_records(url: Any) -> Any:
        """This also verifies a checksum of every byte, and calls a function for each record."""
        dataset = tf.data.TFRecordDataset(url, buffer_size=MIB).with_options(options)
        return dataset.reduce(0, lambda total, _: total + 1)

    readers = {"bytes": tf.function(count_pieces), "TFRecords": tf.function(count_records)}
    growth = []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        s3 = stack.enter_context(closing(S3Server(folder)))
        sizes = {"large": SIZE, "fitting": 200 * MIB, "small": MIB}
        records = {name: upload_records(tf, s3, folder, name, size) for name, size in sizes.items()}
        operator = stack.enter_context(closing(Loopback()))
        worker = operator.add("worker", 0, **s3.variables)
        idle = status_mib(worker, "VmRSS")
        cluster = stack.enter_context(tensor_operator.connect("demo", gateway=operator.address))

        def epoch(name: str, kind: str = "TFRecords") -> float:
            """Returns the MiB that it fetched."""
            fetched = partial(worker.metric, "tensor_worker_block_cache_fetched_bytes_total")
            before = fetched()
            if cluster.submit(readers[kind], f"s3://data/{name}").result() != records[name]:
                raise RuntimeError(f"records of {name} are missing")
            return float(fetched() - before) / MIB

        def ours(kind: str) -> float:
            # The object is four times the cache, so nothing of the last read is left for this one.
            began = time.monotonic()
            if epoch("large", kind) < SIZE / MIB:
                raise RuntimeError("a first read came from the cache")
            growth.append(status_mib(worker, "VmHWM") - idle)
            return SIZE / 1e6 / (time.monotonic() - began)

        def curl() -> float:
            began = time.monotonic()
            s3.download("large", SIZE, RANGE)
            return SIZE / 1e6 / (time.monotonic() - began)

        epoch("small")
        runs = {kind: partial(ours, kind) for kind in readers} | {"curl": partial(curl)}
        alternate(1, runs)
        rates = alternate(repeats, runs)
        first, second = epoch("fitting"), epoch("fitting")
    return [
        *(
            Row(
                f"A first read of 1 GiB from S3, as {kind}",
                "MB/s",
                rates[kind],
                "curl, by ranges",
                rates["curl"],
                at_least=bound,
            )
            for kind, bound in [("bytes", 0.8), ("TFRecords", None)]
        ),
        Row(
            "What a second epoch of 200 MiB fetches",
            "MiB",
            [second],
            "the first",
            [first],
            at_most=0,
        ),
        Row(
            "The worker's peak memory in that, over idle",
            "MiB",
            [max(growth)],
            "its cache and 64 MiB",
            [CACHE_MIB + 64],
            at_most=1,
        ),
    ]
