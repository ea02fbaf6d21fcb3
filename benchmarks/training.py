"""The encoder's subgraphs a second from sampling to optimiser step, with --preset basic, beside peers.

`peak_share` is the GCN's two wide products as a share of the fastest that these cores multiply float32 matrices.
It counts every value of every slot, so it overstates where features are sparse or nodes repeat.
With --device cuda the peer is PyG, from $PYG_PYTHON, and subgcon is also timed with --compile.
"""

from functools import partial

import numpy as np
import torch

from benchmarks import rows
from benchmarks.workloads import arguments, peer, shards_of, show
from subgcon.machine import num_cores
from subgcon.pipeline.features.preparing import prepare_sampling
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.pipeline.graph.randomness import centre_keys, step_ranks
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.sampler import Sampler
from subgcon.store.shards import Shards
from subgcon.store.versions import resolve
from tests.command import command

BATCH_SIZE = 512


def train_by_command(graph, out, **settings):
    """This process has imported torch already, so subgcon could not set how its threads wait."""
    command("train", graph=graph.url, out=out, **settings)
    return resolve(out)


def steady(graph, data, steps, **settings):
    settings |= {"preset": "basic", "batch_size": BATCH_SIZE, "max_steps": steps}
    runs = [rows.steady(graph, data, train_by_command, **settings) for _ in range(3)]
    return sorted((result for _, result in runs), key=lambda result: result["rate"])[1]


def mean_size(machine):
    recipe, ranks = Recipe(preset="basic"), step_ranks(machine.graph.num_nodes, 4096, 0, 0)
    prepare_sampling(machine, recipe)
    subgraphs = Sampler(machine.graph, recipe).sample(machine.graph.by_rank[ranks], centre_keys(np.uint64(0), ranks))
    return round(subgraphs.sizes.mean(), 1)


def main():
    parser = arguments(__doc__, ["amazon_photo", "15M", "100M"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--encoders", nargs="*", default=["gcn"])
    parser.add_argument("--peers", nargs="*", help="of pyg, dgl1 and dgl2")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    peers = options.peers if options.peers is not None else ["pyg" if on_gpu else "dgl1"]
    for name in options.graphs:
        graph, steps = shards_of(options.data, name), 400 if on_gpu else 100
        machine = ThisMachine(Shards(graph))
        measure = partial(steady, graph, options.data, steps, device=options.device)
        ours, nodes = {encoder: measure(encoder=encoder) for encoder in options.encoders}, mean_size(machine)
        if on_gpu:
            ours["gcn compiled"] = measure(compile=True)
        elif "gcn" in ours:
            operations = 4 * nodes * graph.counts["features"] * Recipe(preset="basic").hidden
            ours["gcn"]["peak_share"] = round(ours["gcn"]["rate"] * operations / rows.peak_operations(torch.float32), 2)
        settings = {"batch_size": BATCH_SIZE, "encoders": options.encoders, "device": options.device}
        theirs = {each: peer(each, "training", num_cores(), folder=machine.cache.folder, **settings) for each in peers}
        show(graph=name, nodes=nodes, subgcon=ours, **theirs)


if __name__ == "__main__":
    main()
