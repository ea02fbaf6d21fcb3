"""Batches: subgraphs with their features. A batch is a pure function of its request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from subgcon.pipeline.features.sources import InputSource
from subgcon.pipeline.graph.node_table import number_distinct
from subgcon.pipeline.graph.randomness import centre_keys, key_of, random_ranks
from subgcon.pipeline.graph.view import Graph, Traffic
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.contexts import ContextMaker, ContextRequest, Contexts
from subgcon.pipeline.sampling.sampler import Sampler
from subgcon.pipeline.sampling.subgraphs import dense_adjacency

type Features = np.ndarray | sparse.csr_array


@dataclass(frozen=True)
class BatchRequest:
    graph: int  # which of the job's graphs
    ranks: np.ndarray  # int64 [B]: the centres
    step: int | None  # None asks for one plain, repeatable view, for inference
    trainer: int = 0  # which trainer asks; it only spreads the requests over samplers
    num_trainers: int = 1
    with_features: bool = True


@dataclass(frozen=True)
class View:
    """One sample of B subgraphs of K slots, holding U distinct nodes. Slot 0 is the centre."""

    nodes: np.ndarray  # int32 [B, K]: node indices, then -1
    hops: np.ndarray  # uint8 [B, K]
    adjacency: np.ndarray  # bool [B, K, K]: symmetric, without loops
    distinct: np.ndarray  # int32 [U], in order of first appearance
    rows: np.ndarray  # int32 [B, K]: each slot's row of `features`
    features: Features  # float32 [U, F], from InputSource.pack; no columns where none were asked for


@dataclass(frozen=True)
class Batch:
    positions: np.ndarray  # which of the request's centres these are
    views: list[View]  # the recipe's views; then, for a whole-graph term, the first with random features
    traffic: Traffic


class BatchSource(Protocol):
    @property
    def parallelism(self) -> int:
        """How many fetches are worth having under way."""

    @property
    def scaling(self) -> InputSource: ...

    def fetch(self, request: BatchRequest) -> Batch: ...

    def contexts(self, requests: Sequence[ContextRequest]) -> list[Contexts]:
        """Batches for the rows, which are learnt on the first graph."""

    def features(self, graph: int, start: int, stop: int) -> np.ndarray:
        """The scaled features of a run of indices."""


class BatchMaker:
    """Samples on this machine. It is a `BatchSource`, and may be called from several threads."""

    def __init__(self, graphs: Sequence[Graph], recipe: Recipe, scaling: InputSource, parallelism: int = 1) -> None:
        self._samplers = [Sampler(graph, recipe, scaling) for graph in graphs]
        self._recipe, self.scaling, self.parallelism = recipe, scaling, parallelism
        self._context_maker = ContextMaker(self._samplers[0], recipe)

    def fetch(self, request: BatchRequest, positions: np.ndarray | None = None) -> Batch:
        """The batch, or the piece of it at `positions`."""
        recipe, sampler = self._recipe, self._samplers[request.graph]
        graph, training = sampler.graph, request.step is not None
        positions = np.arange(len(request.ranks)) if positions is None else positions
        ranks = request.ranks[positions]

        def keys(*purpose: object) -> np.ndarray:
            return centre_keys(key_of(recipe.seed, request.graph, *purpose), ranks)

        def view(nodes: np.ndarray, hops: np.ndarray, adjacency: np.ndarray) -> View:
            distinct, rows = number_distinct(nodes.ravel())
            features: Features = np.empty((len(distinct), 0), np.float32)
            if request.with_features:
                features = self.scaling.pack(*graph.locate(self.scaling.column, distinct))
            return View(nodes, hops, adjacency, distinct, rows.reshape(nodes.shape), features)

        views = []
        for number in range(recipe.views if training else 1):
            sample_keys = keys("sample", number, None if recipe.fixed_samples else request.step)
            subgraphs = sampler.sample(graph.by_rank[ranks], sample_keys)
            drop = recipe.edge_drop if training else 0.0
            adjacency = dense_adjacency(subgraphs, keys("drop", number, request.step), drop)
            views.append(view(subgraphs.nodes, subgraphs.hops, adjacency))
        if training and recipe.global_weight:
            first = views[0]
            others = graph.by_rank[random_ranks(keys("corrupt", request.step), recipe.slots, graph.num_nodes)]
            views.append(view(np.where(first.nodes >= 0, others, first.nodes), first.hops, first.adjacency))
        return Batch(positions, views, graph.take_traffic())

    def contexts(self, requests: Sequence[ContextRequest]) -> list[Contexts]:
        return list(map(self._context_maker.make, requests))

    def features(self, graph: int, start: int, stop: int) -> np.ndarray:
        nodes = np.arange(start, stop, dtype=np.int32)
        return self.scaling.apply(*self._samplers[graph].graph.locate(self.scaling.column, nodes))


def merge(pieces: Sequence[Batch]) -> Batch:
    """The batch that one sampler would have made, from the pieces that several made."""
    if len(pieces) == 1:
        return pieces[0]
    order = np.argsort(np.concatenate([piece.positions for piece in pieces]))
    traffic = Traffic()
    for piece in pieces:
        traffic.add(piece.traffic)
    views = [_merge_views(parts, order) for parts in zip(*(piece.views for piece in pieces), strict=True)]
    return Batch(np.arange(len(order)), views, traffic)


def _merge_views(parts: Sequence[View], order: np.ndarray) -> View:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for part in parts])

    nodes = joined("nodes")[order]
    distinct, rows = number_distinct(nodes.ravel())
    held, first_row = np.unique(joined("distinct"), return_index=True)
    is_sparse = sparse.issparse(parts[0].features)
    features = sparse.vstack([part.features for part in parts]) if is_sparse else joined("features")
    features = features[first_row[np.searchsorted(held, distinct)]]
    hops, adjacency = joined("hops")[order], joined("adjacency")[order]
    return View(nodes, hops, adjacency, distinct, rows.reshape(nodes.shape), features)
