"""Score against time, beside peers on the same cores. One JSON line for each curve of (seconds, score).

    python -m benchmarks.race --data /tmp/graphs --tune       chooses the peers' settings, on validation data
    python -m benchmarks.race --data /tmp/graphs              races them, on the test data

Everyone starts from the edge file, with libraries loaded and kernels compiled. Peers end with vectors in memory, and
subgcon with a published graph, model and embeddings. Each of its points is a whole run at a share of the default
budget. A peer is stopped with hindsight, where it first came within 0.1 of its best score. Times are medians of three
runs, but a run of over a minute is made once.
"""

import json
import tempfile
import time
import warnings
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subgcon
from benchmarks.contests import contest, vectors_by_id
from benchmarks.peers import embedders
from benchmarks.workloads import arguments, show
from subgcon.allocator import reuse_freed_memory

TUNED = Path(__file__).parent / "peers" / "tuned.json"
SHARES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
GOOD_AS_BEST = 0.1
LONG_SECONDS = 60
PATIENCE = 2  # A peer has ended after this many points with no gain.
# Each peer's settings are tuned one at a time, from the first value of each. None is wider than subgcon's vectors.
GRIDS = {
    "svd": {"width": [256, 128], "rounds": [4, 8, 2], "padding": [0, 5]},
    "prone": {"width": [256, 128], "mu": [0.2, 0.05]},
    "als": {"width": [256], "regularization": [30, 10, 100], "alpha": [30, 10]},
    "cleora": {"width": [256], "residual": [0.0, 0.5]},
    "deepwalk": {"width": [128], "window": [2, 5], "walks": [5, 10]},
    "biggraph": {
        "width": [128],
        "loss": ["ranking", "softmax"],
        "rate": [0.03, 0.01],
        "negatives": [50],
        "epochs": [3, 8],
    },
    "lightgcn": {"width": [64], "rate": [0.03, 0.01], "batch_size": [65536], "decay": [1e-4]},
    "dgi": {"width": [256], "rate": [0.001, 0.01]},
}
TUNED_LIKE = {"nested-15M": "nested-1M", "amazon_cds": "checkins"}  # for peers that are slow to tune
ONLY_FOR_RETRIEVAL, NOT_FOR_RETRIEVAL = {"als", "lightgcn"}, {"deepwalk", "dgi"}


def curve(peer, task, settings, limit, is_scored=True, points=None):
    """(seconds, score) at each yield, until `limit` seconds have passed. The clock stands while scoring."""
    seconds, scores, began = 0, [], time.perf_counter()
    for vectors in islice(getattr(embedders, peer)(task.problem, **settings), points):
        seconds += time.perf_counter() - began
        scores.append(task.score(vectors) if is_scored else len(scores))
        yield seconds, scores[-1]
        if seconds > limit or len(scores) - 1 - np.argmax(scores) >= PATIENCE:
            return
        began = time.perf_counter()


def first_settings(peer):
    return {name: values[0] for name, values in GRIDS[peer].items()}


def tune(peer, task, limit):
    tried, best = {}, first_settings(peer)

    def top(settings):
        if (key := json.dumps(settings)) not in tried:
            tried[key] = np.round(list(curve(peer, task, settings, limit)), 2)
            show(peer=peer, settings=settings, validation=tried[key].tolist())
        return tried[key][:, 1].max()

    for name, values in GRIDS[peer].items():
        best = max((best | {name: value} for value in values), key=top)
    return best


def race_peer(peer, task, settings, limit, runs):
    seconds, scores = np.transpose(list(curve(peer, task, settings, limit)))
    points, is_stopped = 1 + int(np.argmax(scores >= scores.max() - GOOD_AS_BEST)), bool(seconds[-1] > limit)
    repeats = range(runs - 1 if seconds[points - 1] < LONG_SECONDS else 0)
    others = [[each for each, _ in curve(peer, task, settings, np.inf, False, points)] for _ in repeats]
    medians = np.median([seconds[:points], *others], axis=0)
    return {"curve": np.c_[medians, scores[:points]].round(2).tolist(), "stopped": is_stopped and len(scores) > 1}


def run_subgcon(problem, data, score=None, **settings):
    """The seconds, the steps and any score."""
    with tempfile.TemporaryDirectory(dir=data) as folder:
        began, job = time.perf_counter(), {"out": f"{folder}/out", "scratch": folder, "device": problem.device}
        outputs = subgcon.run(edges=problem.edges, bipartite=bool(problem.num_users), **job, **settings)
        seconds = time.perf_counter() - began
        found = score and score(vectors_by_id(outputs.embeddings, problem.num_nodes))
        return seconds, outputs.model.counts["steps"], found


def race_subgcon(task, data, runs):
    def point(**settings):
        seconds, steps, score = run_subgcon(task.problem, data, task.score, **settings)
        others = [run_subgcon(task.problem, data, **settings)[0] for _ in range(runs - 1) if seconds < LONG_SECONDS]
        return steps, [round(np.median([seconds, *others]), 2), round(score, 2)]

    steps, default = point()
    return [point(max_steps=round(share * steps))[1] for share in SHARES] + [default]


def suits(peer, problem):
    return peer not in (NOT_FOR_RETRIEVAL if problem.num_users else ONLY_FOR_RETRIEVAL)


def warm_up(peers, data, device):
    random, path = np.random.default_rng(0), data / "warm-up.parquet"
    pq.write_table(pa.table({"src": random.integers(400, size=8000), "dst": random.integers(400, 800, 8000)}), path)
    for problem, peer in product([embedders.Problem(path, 800, users, device) for users in (0, 400)], peers):
        if peer == "subgcon":
            run_subgcon(problem, data, max_steps=2)
        elif suits(peer, problem) and peer != "biggraph":  # Its workers are new processes each time.
            next(getattr(embedders, peer)(problem, **first_settings(peer)))


def main():
    parser = arguments(__doc__, ["facebook_nofeatures", "checkins", "amazon_cds", "nested-15M"])
    parser.add_argument("--peers", nargs="+", default=["subgcon", *GRIDS])
    parser.add_argument("--tune", action="store_true", help=f"write the peers' settings into {TUNED.name}")
    parser.add_argument("--limit", type=float, default=900, help="seconds, after which a peer is stopped")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    reuse_freed_memory()  # subgcon's trainer would give itself this.
    tuned = json.loads(TUNED.read_text())
    options.data.mkdir(parents=True, exist_ok=True)
    warm_up(options.peers, options.data, options.device)
    for name in options.graphs:
        task = contest(options.data, name, "val" if options.tune else "test")
        task.problem = replace(task.problem, device=options.device)
        for peer in [each for each in options.peers if suits(each, task.problem)]:
            if options.tune and peer in GRIDS:
                tuned.setdefault(name, {})[peer] = tune(peer, task, options.limit)
                TUNED.write_text(json.dumps(tuned, indent=1) + "\n")
            elif peer == "subgcon" and not options.tune:
                show(graph=name, peer=peer, curve=race_subgcon(task, options.data, options.runs))
            elif not options.tune:
                settings = (tuned.get(TUNED_LIKE.get(name), {}) | tuned.get(name, {})).get(peer)
                if settings is None:
                    parser.error(f"{peer} has no settings for {name}; find them with --tune")
                show(graph=name, peer=peer, **race_peer(peer, task, settings, options.limit, options.runs))


if __name__ == "__main__":
    main()
