"""Which nodes are a step's centres, and the keys that all their randomness comes from."""

import hashlib

import numpy as np

from subgcon.compiling import kernel
from subgcon.pipeline.graph.draws import below, subkey


def key_of(*parts: object) -> np.uint64:
    return np.frombuffer(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "<u8")[0]


def step_ranks(num_nodes: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The ranks of a step's centres. An epoch is a fresh shuffle, cut to whole batches so that none repeats."""
    batch_size = min(batch_size, num_nodes)
    epoch, batch = divmod(step, num_nodes // batch_size)
    return shuffled(num_nodes, key_of("epoch", seed, epoch), batch * batch_size, (batch + 1) * batch_size)


def sample_ranks(num_nodes: int, count: int, purpose: str) -> np.ndarray:
    """A fixed sample of nodes, the same under any partition."""
    return np.sort(shuffled(num_nodes, key_of(purpose), 0, min(count, num_nodes)))


@kernel
def shuffled(size: int, key: np.uint64, start: int, stop: int) -> np.ndarray:
    """Positions `start` to `stop` of a permutation that is never stored: a Feistel network, cycle-walked."""
    bits = 1
    while 1 << (2 * bits) < size:
        bits += 1
    mask = (1 << bits) - 1
    values = np.empty(stop - start, np.int64)
    for position in range(start, stop):
        value = np.int64(position)
        while True:
            left, right = value >> bits, value & mask
            for turn in range(6):
                left, right = right, left ^ np.int64(subkey(key, right * 8 + turn) & np.uint64(mask))
            value = left << bits | right
            if value < size:
                break
        values[position - start] = value
    return values


@kernel
def centre_keys(key: np.uint64, ranks: np.ndarray) -> np.ndarray:
    keys = np.empty(len(ranks), np.uint64)
    for i in range(len(ranks)):
        keys[i] = subkey(key, ranks[i])
    return keys


@kernel
def random_ranks(keys: np.ndarray, count: int, num_nodes: int) -> np.ndarray:
    """int64 [keys, count], with replacement."""
    ranks = np.empty((len(keys), count), np.int64)
    for i in range(len(keys)):
        for j in range(count):
            ranks[i, j] = below(subkey(keys[i], j), num_nodes)
    return ranks
