"""Seconds for every command, and for the same call in a Python process that has its imports behind it."""

import os
import subprocess
import sys
import tempfile

import subgcon
from benchmarks.peers.timing import seconds_of
from benchmarks.workloads import GENERATED, arguments, input_files, real_folder, show
from tests.command import words


def operations(inputs, labels, out, **training):
    """Each operation's positional arguments and settings."""
    graph, model, embeddings = (f"{out}/{name}" for name in ("graph", "model", "embeddings"))
    return {
        "partition": ((), inputs | {"parts": 4, "out": graph}),
        "train": ((), training | {"graph": graph, "out": model}),
        "export": ((), {"graph": graph, "model": model, "out": embeddings}),
        "run": ((), inputs | training | {"parts": 4, "out": out}),  # With nothing left to do.
        "evaluate": ((), {"embeddings": embeddings, "labels": labels}),
        "finetune": ((), {"graph": graph, "model": model, "labels": labels, "out": f"{out}/predictions"}),
        "inspect": ((out,), {"verify": True}),
        "report": ((out,), {"out": f"{out}/report.html"}),
    }


def command_seconds(*arguments, env=None, **settings):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return seconds_of(lambda: subprocess.run(words(*arguments, **settings), check=True, env=env, **quiet))


def measure(data, name):
    inputs = input_files(data, name)
    inputs["edges"] = inputs["edges"][0] if name in GENERATED else inputs["edges"]
    labels = (data / name if name in GENERATED else real_folder(name)) / "labels.parquet"
    with tempfile.TemporaryDirectory(dir=data) as folder:
        by_command = {
            operation: command_seconds(operation, *positional, **settings)
            for operation, (positional, settings) in operations(inputs, labels, f"{folder}/command").items()
        }
        by_call = {}
        for operation, (positional, settings) in operations(inputs, labels, f"{folder}/python").items():
            by_call[operation] = seconds_of(lambda: getattr(subgcon, operation)(*positional, **settings))  # noqa: B023
        show(graph=name, command=by_command, python=by_call)
        if name not in GENERATED:
            fresh = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
            warm, first = (
                command_seconds("run", **inputs, parts=4, out=f"{folder}/{id(env)}", env=env) for env in (None, fresh)
            )
            show(graph=name, run=warm, first_run_with_compiling=first)


def main():
    options = arguments(__doc__, ["cora", "15M"]).parse_args()
    show(help=command_seconds("--help"), python=sys.version.split()[0])
    with tempfile.TemporaryDirectory() as folder:  # Imports, and compiles the kernels if need be.
        cora = input_files(options.data, "cora")
        for operation, (positional, settings) in operations(
            cora, real_folder("cora") / "labels.parquet", folder, max_steps=1, hidden=8
        ).items():
            getattr(subgcon, operation)(*positional, **settings)
    for name in options.graphs:
        measure(options.data, name)


if __name__ == "__main__":
    main()
