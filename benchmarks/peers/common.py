"""What both peers' pipelines share: the graph's arrays, and the loss and optimiser of --preset basic."""

import numpy as np
import torch
from timing import per_second
from torch.nn import functional

FANOUTS = [10, 4]  # Up to 51 nodes: the nearest that a per-hop fan-out comes to 2 hops of 10 capped at 50.
HIDDEN, HEADS = 256, 4


def load(folder, name):
    array = np.load(f"{folder}/{name}.npy")
    return torch.from_numpy(array if name == "features" else array.astype(np.int64))


def random_centres(num_nodes, batch_size):
    return torch.from_numpy(np.random.default_rng().choice(num_nodes, batch_size, replace=False, shuffle=False))


def training_rate(layers, sample, batch_size, device):
    """`sample()` gives features, each node's subgraph, and `apply(layer, x)`. The centres come first."""
    optimizer, sizes = torch.optim.Adam(layers.to(device).parameters(), 0.001), []
    targets = torch.arange(batch_size, device=device)

    def step():
        x, subgraph, apply = sample()
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            output = apply(layers[1], apply(layers[0], x).relu_()).float()
        # A sum has the direction of the mean.
        summaries = output.new_zeros(batch_size, HIDDEN).index_add_(0, subgraph, output)
        logits = functional.normalize(output[:batch_size]) @ functional.normalize(summaries).T / 0.5
        optimizer.zero_grad()
        functional.cross_entropy(logits, targets).backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
        optimizer.step()
        sizes.append(len(x) / batch_size)

    return {"rate": per_second(step, batch_size, seconds=2.4), "nodes": round(float(np.mean(sizes)), 1)}
