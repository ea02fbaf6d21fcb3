"""Training metrics: on the terminal as they come, and as files for other tools."""

import json
import logging
import resource
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("subgcon")

Row = dict[str, Any]
Report = Callable[[Row], None]

_SECONDS_BETWEEN_LINES = 10


def peak_memory_bytes() -> int:
    """This process's, with the pages of the graph that it has mapped."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def metric_files(history: list[Row]) -> dict[str, bytes]:
    lines = "".join(json.dumps(row) + "\n" for row in history)
    return {"metrics.jsonl": lines.encode(), "tensorboard/events.out.tfevents.0.subgcon": _events(history)}


def _events(history: list[Row]) -> bytes:
    # tensorboardX's writers want a folder of their own and a thread; only their records are needed.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c

    events = [Event(file_version="brain.Event:2")]
    for row in history:
        values = [Summary.Value(tag=tag, simple_value=row[tag]) for tag in row if tag not in ("step", "time")]
        events.append(Event(wall_time=row["time"], step=row["step"], summary=Summary(value=values)))
    records = []
    for event in events:
        data = event.SerializeToString()
        for piece in (struct.pack("<Q", len(data)), data):
            records += [piece, struct.pack("<I", masked_crc32c(piece))]
    return b"".join(records)


@contextmanager
def progress(num_steps: int) -> Iterator[Report]:
    """A bar on a terminal, and a plain line now and then anywhere else."""
    last_line = float("-inf")
    is_terminal = sys.stderr.isatty()

    def report(row: Row) -> None:
        nonlocal last_line
        if "resumed_from" in row:
            log.info("resuming from step %d", row["resumed_from"])
            return
        text = f"loss {row['loss']:.4f}, {row['subgraphs_per_second']:,.0f} subgraphs/s"
        if is_terminal:
            bar.set_postfix_str(text, refresh=False)
            bar.update(row["step"] - bar.n)
        elif time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES or row["step"] == num_steps:
            last_line = time.monotonic()
            log.info("step %d of %d: %s", row["step"], num_steps, text)

    with tqdm(total=num_steps, unit="step", desc="training", disable=not is_terminal) as bar:
        yield report
