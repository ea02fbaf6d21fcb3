"""Probe accuracy on public graphs, as the mean and standard deviation over seeds. One JSON line for each setting.

    python -m benchmarks.accuracy --data /tmp/graphs --seeds 5 '{}' '{"preset": "basic"}' '{"max_steps": 0}'

Besides training's own settings, "parts" cuts the graph and "stretch" multiplies its most used feature column.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subgcon
from benchmarks.workloads import arguments, input_files, real_folder, show
from tests.loopback import keep_on_loopback


def stretched(path, factor, out):
    table = pq.read_table(path)
    features = np.stack(table["features"].to_numpy())
    features[:, np.count_nonzero(features, axis=0).argmax()] *= factor
    pq.write_table(pa.table({"id": table["id"], "features": list(features)}), out)
    return out


def measure(data, name, seeds, with_baselines, parts=1, stretch=None, **settings):
    inputs, results = input_files(data, name), []
    with tempfile.TemporaryDirectory() as folder:
        if stretch:
            inputs["nodes"] = stretched(inputs["nodes"], stretch, f"{folder}/nodes.parquet")
        for seed in range(seeds):
            outputs = subgcon.run(**inputs, **settings, parts=parts, seed=seed, out=folder, keep=1)
            labels = real_folder(name) / "labels.parquet"
            results.append(
                subgcon.evaluate(embeddings=outputs.embeddings, labels=labels, baselines=with_baselines and not seed)
            )
    scores = {key: 100 * np.array([each[key] for each in results]) for key in ("accuracy", "validation_accuracy")}
    summary = {key: [round(values.mean(), 2), round(values.std(), 2)] for key, values in scores.items()}
    summary["by_seed"] = scores["accuracy"].round(2).tolist()
    return summary | {key: round(100 * value["accuracy"], 1) for key, value in results[0]["baselines"].items()}


def main():
    parser = arguments(__doc__, ["cora", "citeseer", "amazon_photo", "actor", "pubmed_nofeatures"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation-only", action="store_true", help="for tuning: keep test scores out of sight")
    parser.add_argument("settings", nargs="*", type=json.loads, default=[{}])
    options = parser.parse_args()
    home = tempfile.TemporaryDirectory()
    keep_on_loopback(Path(home.name))
    for settings in options.settings:
        for name in options.graphs:
            result = measure(
                options.data, name, options.seeds, not settings and not options.validation_only, **settings
            )
            if options.validation_only:
                del result["accuracy"], result["by_seed"]
            show(graph=name, settings=settings, **result)


if __name__ == "__main__":
    main()
