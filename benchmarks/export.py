"""A 2-layer GCN's exact output for every node, from a decoded graph to Parquet, beside DGL's whole-graph products."""

import tempfile
import threading
import time

import subgcon
from benchmarks.peers.timing import seconds_of
from benchmarks.workloads import arguments, peer, shards_of, show
from subgcon.machine import num_cores
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.store.shards import Shards
from tests.watching import process_status


def measure(data, name, hidden, device):
    graph, memory = shards_of(data, name), []
    machine = ThisMachine(Shards(graph))
    with tempfile.TemporaryDirectory(dir=data) as folder:
        model = subgcon.train(graph=graph, preset="basic", hidden=hidden, max_steps=0, out=f"{folder}/model")
        subgcon.export(graph=graph, model=model, device=device, out=f"{folder}/warm-up")
        finished = threading.Event()

        def watch():
            while not finished.wait(0.02):
                memory.append(process_status("self", "RssAnon"))

        threading.Thread(target=watch).start()
        time.sleep(0.05)
        seconds = seconds_of(lambda: subgcon.export(graph=graph, model=model, device=device, out=f"{folder}/timed"))
        finished.set()
        settings = {"folder": machine.cache.folder, "hidden": hidden, "out": f"{folder}/peer.parquet"}
        theirs = peer("dgl1", "export", num_cores(), **settings) if device == "cpu" else None
    show(graph=name, hidden=hidden, subgcon={"seconds": seconds, "peak_private_bytes": max(memory)}, dgl=theirs)


def main():
    parser = arguments(__doc__, ["amazon_photo", "15M", "100M"])
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    for name in options.graphs:
        measure(options.data, name, options.hidden, options.device)


if __name__ == "__main__":
    main()
