"""`subgcon run` on a generated graph, from files to embeddings, and its score beside the untrained model's.

Memory is the command's peak private memory, and disk the peak size of its scratch folder and output together.
"""

import json
import tempfile
import time
from pathlib import Path

import subgcon
from benchmarks.workloads import arguments, input_files, show
from subgcon.store.versions import resolve
from tests.command import words
from tests.watching import run_watched


def measure(data, name, **settings):
    inputs = {table: each[0] if table == "edges" else each for table, each in input_files(data, name).items()}
    with tempfile.TemporaryDirectory(dir=data) as folder:
        scratch, out = Path(folder, "scratch"), Path(folder, "out")
        began = time.time()
        cost = run_watched(words("run", **inputs, **settings, scratch=scratch, out=out), scratch, out)
        scores = subgcon.evaluate(embeddings=out, labels=data / name / "labels.parquet", baselines=False)
        model, accuracy = resolve(out, "model"), round(100 * scores["accuracy"], 2)
        reviews = [round(json.loads(line)["time"] - began) for line in model.read("metrics.jsonl").splitlines()]
        stages = {"partitioning": round(sum(resolve(out, "graph").manifest["seconds"].values()))}
        stages["training_from_and_to"] = reviews[:1] + reviews[-1:]
        show(graph=name, settings=settings, steps=model.counts["steps"], **cost, **stages, accuracy=accuracy)


def main():
    parser = arguments(__doc__, ["nested-10M", "nested-100M"])
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--no-untrained", action="store_true")
    options = parser.parse_args()
    for name in options.graphs:
        measure(options.data, name, hidden=options.hidden)
        if not options.no_untrained:
            measure(options.data, name, hidden=options.hidden, max_steps=0)


if __name__ == "__main__":
    main()
