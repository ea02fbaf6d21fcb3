"""The whole partition command on a generated graph, from Parquet files to verified shards. One JSON line.

    python -m benchmarks.partition_scale --data /tmp/graphs --edges 1e9 [--nodes 5e7] [--ids uuid]

Memory is the command's peak private memory (RssAnon), and disk the peak size of its scratch folder and of
that with its output; both are sampled from outside. Run a small graph first, to compile the kernels.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from partition.versions import resolve

SAMPLE_SECONDS = 0.05
SAMPLES_PER_DISK_SCAN = 10


def cached_graph(data: Path, num_nodes: int, num_edges: int, num_features: int = 32, ids: str = "int") -> Path:
    folder = data / f"{num_nodes}-nodes-{num_edges}-edges-{num_features}-features-{ids}"
    if not (folder / "labels.parquet").exists():  # It is written last.
        from partition.synthetic import generate_graph

        generate_graph(folder, num_nodes=num_nodes, num_edges=num_edges, num_features=num_features, ids=ids)
    return folder


def process_status(process: int | str, field: str) -> int:
    """A size in bytes from Linux's /proc; 0 once the process has ended."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), 0)


def folder_bytes(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(f"{parent}/{name}")
                sizes[status.st_ino] = status.st_size  # Publishing makes hard links.
    return sum(sizes.values())


def run_watched(command: list[str], scratch: Path, out: Path) -> dict[str, float]:
    memory = scratch_bytes = disk_bytes = num_samples = 0
    began, cpu_began = time.perf_counter(), sum(os.times()[2:4])
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            memory = max(memory, process_status(process.pid, "RssAnon"))
            if num_samples % SAMPLES_PER_DISK_SCAN == 0:
                in_scratch = folder_bytes(scratch)
                scratch_bytes = max(scratch_bytes, in_scratch)
                disk_bytes = max(disk_bytes, in_scratch + folder_bytes(out))
            num_samples += 1
            time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(f"the partition command failed with status {process.returncode}")
    return {
        "seconds": round(time.perf_counter() - began, 2),
        "cpu_seconds": round(sum(os.times()[2:4]) - cpu_began, 2),
        "peak_private_bytes": memory,
        "peak_scratch_bytes": scratch_bytes,
        "peak_disk_bytes": disk_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="folder that caches generated graphs")
    parser.add_argument("--edges", type=float, required=True)
    parser.add_argument("--nodes", type=float, help="default: one for every 20 edges")
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--ids", choices=["int", "uuid"], default="int")
    parser.add_argument("--no-node-table", action="store_true", help="find the ids from the edges")
    parser.add_argument("--parts", type=int, default=16)
    parser.add_argument("--memory-limit", default="8GiB")
    parser.add_argument("--keep-shards", type=Path, metavar="OUT", help="publish to this new folder")
    options = parser.parse_args()
    if options.keep_shards and options.keep_shards.exists():
        parser.error(f"{options.keep_shards} exists, so the run might have nothing to do")

    num_nodes = int(options.nodes or options.edges / 20)
    source = cached_graph(options.data, num_nodes, int(options.edges), options.features, options.ids)
    temporary = Path(tempfile.mkdtemp(dir=options.data))
    scratch, out = temporary / "scratch", options.keep_shards or temporary / "out"
    flags = {"edges": source / "edges", "out": out, "scratch": scratch, "parts": options.parts}
    flags |= {"memory-limit": options.memory_limit} | ({} if options.no_node_table else {"nodes": source / "nodes"})
    command = [
        sys.executable,
        "-m",
        "jobs",
        "partition",
        *(f"--{name}={value}" for name, value in flags.items()),
    ]
    try:
        cost = run_watched(command, scratch, out)
        version, began = resolve(out, "graph"), time.perf_counter()
        if problems := version.problems():
            sys.exit("\n".join(problems))
        result = {
            **{name: version.counts[name] for name in ("nodes", "edges", "features", "parts")},
            "ids": options.ids,
            "memory_limit": options.memory_limit,
            **cost,
            "seconds_by_stage": version.manifest["seconds"],
            "verify_seconds": round(time.perf_counter() - began, 2),
            "cut": round(version.manifest["cut"], 5),
            "balance": round(version.manifest["balance"]["nodes"], 4),
            "input_bytes": folder_bytes(source),
            "output_bytes": folder_bytes(out),
        }
        print(json.dumps(result))
    finally:
        shutil.rmtree(temporary)


if __name__ == "__main__":
    main()
