"""Centres a second in the rows' training, sampling included, at width 256, on one core and on all.

`peak_share` is the step's three products as a share of the fastest that these cores multiply matrices of that type.
"""

import json
import os
import statistics
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

import subgcon
from benchmarks.peers.timing import per_second
from benchmarks.workloads import arguments, shards_of, show
from subgcon.pipeline.model.cpu.rows import product_type
from subgcon.pipeline.model.threads import torch_threads
from tests.loopback import keep_on_loopback

SQUARE = 2048


@contextmanager
def on_cores(count):
    allowed = sorted(os.sched_getaffinity(0))

    def confine(cores):
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, cores)

    confine(allowed[:count])
    try:
        with torch_threads(count):
            yield
    finally:
        confine(allowed)


def peak_operations(dtype):
    """Torch has no fast product of int16, whose instructions do twice the work of float32's."""
    if dtype == torch.int16:
        return 2 * peak_operations(torch.float32)
    square = torch.randn(SQUARE, SQUARE).to(dtype)
    return per_second(lambda: square @ square, 2 * SQUARE**3)


def steady(graph, data, train=subgcon.train, **settings):
    """The model's settings, and medians over the second half of its training."""
    with tempfile.TemporaryDirectory(dir=data) as out:
        model = train(graph=graph, out=out, **settings)
        history = [json.loads(line) for line in model.read("metrics.jsonl").splitlines()]
    history = history[len(history) // 2 :]
    rate, waiting = (statistics.median(row[key] for row in history) for key in ("subgraphs_per_second", "wait_share"))
    return model.manifest["settings"], {"rate": round(rate), "wait_share": round(waiting, 3)}


def main():
    parser = arguments(__doc__, ["checkins", "amazon_cds"])
    parser.add_argument("--steps", type=int, default=160)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ray", action="store_true", help="also through a private Ray, on all cores")
    options = parser.parse_args()
    home = tempfile.TemporaryDirectory()
    keep_on_loopback(Path(home.name))
    settings = {"purpose": "retrieval", "encoder": "none", "max_steps": options.steps, "device": options.device}
    cores = len(os.sched_getaffinity(0))
    for name in options.graphs:
        graph = shards_of(options.data, name, parts=1)
        for count, ray in [(1, None), (cores, None)] + [(cores, "local")] * options.ray:
            with on_cores(count):
                runs = [steady(graph, options.data, ray=ray, **settings) for _ in range(3)]
                recipe, result = sorted(runs, key=lambda run: run[1]["rate"])[1]
                operations = 6 * recipe["negatives"] * recipe["row_width"]
                share = result["rate"] * operations / peak_operations(product_type(recipe["negatives"]))
            show(graph=name, cores=count, ray=ray, **result, peak_share=round(share, 2))


if __name__ == "__main__":
    main()
