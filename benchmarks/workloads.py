"""The graphs that the pipeline's benchmarks share, and the way they call peers."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subgcon
from benchmarks.geometry import generate_torus
from subgcon.partitioning.synthetic import generate_graph

ROOT = Path(__file__).parents[1]
PEER_PYTHONS = {
    "pyg": os.environ.get("PYG_PYTHON", ROOT / ".peers/pyg/bin/python"),
    "dgl1": sys.executable,
    "dgl2": ROOT / ".peers/graphbolt/bin/python",
}
GENERATED = {
    "1M": {"num_nodes": 100_000, "num_edges": 1_000_000, "num_features": 128},
    "15M": {"num_nodes": 1_000_000, "num_edges": 15_000_000, "num_features": 128},
    "100M": {"num_nodes": 5_000_000, "num_edges": 100_000_000, "num_features": 32, "hub_skew": 5, "mixing": 0.3},
}
# 256 classes in 16 families, at any size. Most edges leave their class.
NESTED = {"num_classes": 256, "community_size": 10**9, "num_families": 16, "mixing": 0.7, "kinship": 0.4}
GENERATED |= {
    f"nested-{name}": NESTED | {"num_nodes": count // 20, "num_edges": count, "num_features": 0}
    for name, count in {"1M": 10**6, "10M": 10**7, "15M": 15 * 10**6, "100M": 10**8, "1B": 10**9}.items()
}
# Sparse and slow to mix, so the spectrum leaves much for training to find.
GENERATED["torus"] = {"side": 46, "dimensions": 3, "num_edges": 500_000, "reach": 0.8, "mixing": 0.2, "num_classes": 64}


def arguments(description, graphs):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="folder that caches generated graphs and shards")
    parser.add_argument("--graphs", nargs="+", default=graphs, help=f"{', '.join(GENERATED)}, or a real graph")
    return parser


def real_folder(name):
    """A public graph as edges.parquet, nodes.parquet and labels.parquet, under $SUBGCON_DATA."""
    return Path(os.environ.get("SUBGCON_DATA", ROOT.parent / "shared" / "data")) / name


def input_files(data, name):
    base = name.removesuffix("+hubs")
    if base not in GENERATED:
        paths = {table: real_folder(name) / f"{table}.parquet" for table in ("edges", "nodes")}
        sides = {"bipartite": True} if (real_folder(name) / "test_edges.parquet").exists() else {}
        return {table: path for table, path in paths.items() if table == "edges" or path.exists()} | sides
    folder = data / base
    if not (folder / "labels.parquet").exists():
        (generate_torus if base == "torus" else generate_graph)(folder, **GENERATED[base])
    edges = [folder / "edges"]
    if name != base:  # Two more edges for every node, to the same two hubs.
        edges.append(folder / "hubs.parquet")
        if not edges[-1].exists():
            everyone = np.arange(GENERATED[base]["num_nodes"])
            pq.write_table(pa.table({"src": np.repeat([0, 1], len(everyone)), "dst": np.tile(everyone, 2)}), edges[-1])
    return {"edges": edges} | ({"nodes": folder / "nodes"} if GENERATED[base].get("num_features") else {})


def shards_of(data, name, method="metis", parts=16):
    out = data / f"{name}-{method}-{parts}"
    return subgcon.partition(**input_files(data, name), parts=parts, method=method, out=out, keep=1)


def peer(environment, task, threads, **settings):
    """Peers read the same decoded arrays, so they too gain from the partition's node order."""
    script = ROOT / "benchmarks" / "peers" / f"with_{environment.rstrip('12')}.py"
    # The allocator settings that subgcon's trainer gives itself.
    allocator = {"MALLOC_MMAP_THRESHOLD_": str(1 << 28), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    variables = os.environ | allocator | {"OMP_NUM_THREADS": str(threads), "DGLBACKEND": "pytorch"}
    command = [PEER_PYTHONS[environment], script, task, json.dumps(settings, default=str)]
    return json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])


def show(**result):
    print(json.dumps(result), flush=True)
