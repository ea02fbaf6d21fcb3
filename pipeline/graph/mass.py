"""The per-edge column that weighted draws search."""

import numpy as np

from partition.shards import Chunk
from pipeline.graph.cache import ShardCache
from pipeline.options import SamplerSettings
from pipeline.sampling.draws import cumulative_mass, degree_weights


def add_mass(cache: ShardCache, settings: SamplerSettings) -> None:
    indptr = cache["indptr"]

    def mass(chunk: Chunk) -> np.ndarray:
        offsets = indptr[chunk.start : chunk.stop + 1]
        if settings.sampler == "weight" or settings.min_edge_weight:
            edge_weights = cache.flattened(chunk, "edges", "weights")
        if settings.sampler == "weight":
            weights = edge_weights.copy()
        elif settings.sampler == "degree":
            weights = degree_weights(indptr, cache["neighbors"][offsets[0] : offsets[-1]], settings.degree_power)
        else:
            weights = np.ones(chunk.num_slots, np.float32)
        if settings.min_edge_weight:
            weights[edge_weights < np.float32(settings.min_edge_weight)] = 0
        return cumulative_mass(offsets, weights)

    if settings.mass_column:
        cache.add(settings.mass_column, np.uint32, None, lambda chunk: [mass(chunk)])
