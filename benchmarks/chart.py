"""Draw docs/speed.svg from the first table of docs/benchmarks.md."""

import re

import matplotlib.pyplot as plt

from benchmarks.workloads import ROOT


def main():
    page = (ROOT / "docs" / "benchmarks.md").read_text()
    rows = re.findall(r"^\| ([^|]+) \| ([^|]+) \| ([\d.]+) \|$", page.split("\n## ")[0], re.MULTILINE)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "subgcon", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    bars = axes.barh([f"{work}, beside {peer}" for work, peer, _ in rows], [float(row[2]) for row in rows], 0.65)
    axes.bar_label(bars, padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("times as fast as the peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
