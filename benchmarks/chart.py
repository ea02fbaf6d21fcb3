"""Draw docs/speed.svg from benchmarks/race.jsonl, the output of `python -m benchmarks.race`."""

import json
from itertools import groupby

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator

from benchmarks.workloads import ROOT, real_folder

NAMES = {
    "subgcon": "subgcon",
    "svd": "SVD",
    "prone": "ProNE",
    "als": "ALS",
    "cleora": "Cleora",
    "deepwalk": "DeepWalk",
    "biggraph": "PyTorch-BigGraph",
    "lightgcn": "LightGCN",
    "dgi": "DGI",
}
SHOWN_POINTS = 13  # of score, below the best


def main():
    results = map(json.loads, (ROOT / "benchmarks" / "race.jsonl").read_text().splitlines())
    by_graph = {name: list(curves) for name, curves in groupby(results, lambda each: each["graph"])}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "subgcon", "font.size": 9})
    figure, panels = plt.subplots(2, 3, figsize=(10, 6.4), layout="constrained")
    *panels, key = panels.flat
    lines = {}
    for axes, (name, curves) in zip(panels, by_graph.items(), strict=True):
        for each in curves:
            color, width = f"C{list(NAMES).index(each['peer'])}", 2.4 if each["peer"] == "subgcon" else 1
            points = zip(*each["curve"], strict=True)
            (lines[NAMES[each["peer"]]],) = axes.plot(*points, "o-", color=color, linewidth=width, markersize=3.5)
        best = max(score for each in curves for _, score in each["curve"])
        metric = "Recall@20" if (real_folder(name) / "test_edges.parquet").exists() else "accuracy"
        axes.set(title=name, xscale="log", xlabel="seconds on two cores", ylabel=f"{metric}, %")
        axes.set_ylim(best - SHOWN_POINTS, best + 0.5)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines[["top", "right"]].set_visible(False)
    key.legend(lines.values(), lines, loc="center", frameon=False)
    key.set_axis_off()
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
