"""A model's places on any graph: by id where it knows the node, else from neighbours, features or the spectrum."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from subgcon.partitioning.build.id_map import ABSENT, IdMap
from subgcon.pipeline.graph.aggregate import blocks, sum_neighbors, unit_rows
from subgcon.pipeline.graph.cache import ShardCache
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.randomness import centre_keys, key_of, random_ranks
from subgcon.pipeline.graph.short_numbers import BF16, widened
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.rows.places import FIRST_SQUARES, PlaceLayout, add_untrained_places
from subgcon.pipeline.rows.stances import add_present_stances
from subgcon.store.shards import Chunk
from subgcon.store.versions import Version

PLACES_FOLDER = "rows/"
_FILLING_PASSES = 2
_EDGES_COMPARED = 8192
_LEAST_AGREEMENT = 0.25  # Of that on the graph that was trained on. Ids that only look alike give about none.
_LEAST_KNOWN = 0.1


@dataclass(frozen=True)
class Prior:
    """A guess at a node's place from its input vector, by ridge regression."""

    column: str
    weights: np.ndarray  # float32 [inputs, the place's width]

    def guess(self, graph: Graph, start: int, stop: int) -> np.ndarray:
        return graph.columns[self.column][start:stop] @ self.weights


def carry_places(machines: Machines, column: str, model: Version, recipe: Recipe, prior: Prior | None) -> bool:
    """Add the places as `column`. Returns false, and adds none, if the model's are of another graph."""
    layout = PlaceLayout.of(recipe)
    is_same_graph = model.manifest["inputs"]["graphs"][0] == machines.shards.version.name
    last = column if is_same_graph else f"{column}-stored"
    machines.prepare(lambda cache: cache.add_scattered(last, layout.width, partial(_stored, cache, model, layout)))
    if is_same_graph:
        return True
    known_share, agreement = edge_agreement(machines, last, layout)
    if known_share < _LEAST_KNOWN or agreement < _LEAST_AGREEMENT * model.manifest["edge_agreement"]:
        machines.drop(last)
        return False
    if stances := f"{column}-stances" if layout.stance_width else None:
        add_present_stances(machines, stances, last, layout.stance)
    for remaining in reversed(range(_FILLING_PASSES)):
        name = f"{column}-{remaining}" if remaining else column
        machines.compute(name, layout.width, partial(_filled, layout, last, stances, prior, not remaining), BF16)
        machines.drop(last)
        last = name
    if stances:
        machines.drop(stances)
    return True


def add_unseen_places(machines: Machines, column: str, recipe: Recipe, prior: Prior | None) -> None:
    """For a graph that shares no rows with the model."""
    layout = PlaceLayout.of(recipe)
    add_untrained_places(machines, untrained := f"{column}-untrained", recipe)
    machines.compute(column, layout.width, partial(_blended, layout, untrained, prior), BF16)
    machines.drop(untrained)


def edge_agreement(machines: Machines, column: str, layout: PlaceLayout) -> tuple[float, float]:
    """The share of some edges whose ends both have a row, and how much more alike those are than other pairs."""

    def measure(graph: Graph) -> tuple[float, float]:
        keys = centre_keys(key_of("agreement"), np.arange(_EDGES_COMPARED))
        nodes = graph.by_rank[random_ranks(keys, 1, graph.num_nodes)[:, 0]]
        nodes = nodes[graph.degrees(nodes) > 0]
        neighbors = graph.draw(None, nodes, keys[: len(nodes)], np.ones(len(nodes), np.int32))
        first, second = (widened(graph.gather(column, each)[:, layout.row]) for each in (nodes, neighbors))
        if not (known := first.any(axis=1) & second.any(axis=1)).any():
            return float(not len(nodes)), 0
        first, second = first[known], second[known]
        return float(known.mean()), float((first * second).sum(1).mean() - first.mean(0) @ second.mean(0))

    return machines.run(measure)


def _stored(cache: ShardCache, model: Version, layout: PlaceLayout) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The indices and places of the nodes that this machine holds and the model knows, a file at a time."""
    if not cache.chunks:
        return
    names = ["id", "type"] if cache.shards.schema.typed else ["id"]
    held = pa.concat_tables(cache.shards.read(chunk, "nodes", names) for chunk in cache.chunks)
    indices = np.concatenate([np.arange(chunk.start, chunk.stop, dtype=np.int32) for chunk in cache.chunks])
    as_text = cache.shards.version.manifest["id_type"] != model.manifest["id_type"]
    by_type = {name: (IdMap.build(ids), indices[at]) for name, ids, at in _ids_by_type(held, as_text)}
    for entry in model.files(PLACES_FOLDER):
        table = pq.read_table(pa.BufferReader(model.read(entry["path"])))
        places = layout.from_arrow(table)
        for name, ids, at in _ids_by_type(table, as_text):
            if name in by_type:
                id_map, type_indices = by_type[name]
                found = id_map.positions(ids)
                usable = (found != ABSENT) & (places[at, layout.degree] > 0)
                yield type_indices[found[usable]], places[at[usable]]


def _ids_by_type(nodes: pa.Table, as_text: bool) -> Iterator[tuple[str, pa.Array, np.ndarray]]:
    """Each type's name, ids and positions. One text id makes all ids text, so 7 must match '7'."""
    ids = nodes["id"]
    ids = (ids.cast(pa.large_string()) if as_text or ids.type != pa.int64() else ids).combine_chunks()
    if "type" not in nodes.column_names:
        yield "", ids, np.arange(len(ids))
        return
    for name in pc.unique(nodes["type"]).to_pylist():
        positions = np.flatnonzero(pc.equal(nodes["type"], name).to_numpy())
        yield name, ids.take(positions), positions


def _filled(
    layout: PlaceLayout,
    column: str,
    stances: str | None,
    prior: Prior | None,
    is_last: bool,
    graph: Graph,
    chunk: Chunk,
) -> Iterator[np.ndarray]:
    for start, stop in blocks(graph, chunk, layout.width):
        places = graph.rows(column, start, stop)
        is_new = np.asarray(~places[:, layout.row].any(axis=1))
        if is_new.any():
            around = graph.neighborhood(column, start, stop, weighted=True).only(is_new)
            guesses = sum_neighbors(around, layout.width)
            if is_last and (is_alone := ~guesses.any(axis=1)).any():
                guesses[is_alone] = _unrelated(layout, graph.rank[start:stop][is_new][is_alone])
                if prior:
                    guesses[is_alone] += prior.guess(graph, start, stop)[is_new][is_alone]
            places[is_new] = _tidied(layout, guesses)
        if stances:  # Not the neighbours' mean: they may be foes.
            lacks = is_new | ~places[:, layout.stance].any(axis=1)
            places[lacks, layout.stance] = unit_rows(graph.columns[stances][start:stop][lacks])
        yield places


def _blended(layout: PlaceLayout, column: str, prior: Prior | None, graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
    """What features predict lies in the model's own space, so the spectrum makes up only the rest of each length."""
    for start, stop in blocks(graph, chunk, layout.width):
        places = graph.rows(column, start, stop)
        if prior:
            guesses = prior.guess(graph, start, stop)
            for part in (layout.row, layout.smooth):
                rest = (1 - np.linalg.norm(guesses[:, part], axis=1, keepdims=True)).clip(0)
                places[:, part] = guesses[:, part] + rest * places[:, part]
        yield _tidied(layout, places)


def _unrelated(layout: PlaceLayout, ranks: np.ndarray) -> np.ndarray:
    """Short random places, for nodes that no known node is near."""
    signs = 2 * random_ranks(centre_keys(key_of("unrelated"), ranks.astype(np.int64)), layout.width, 2) - 1
    return 0.1 * signs / np.sqrt(layout.width)


def _tidied(layout: PlaceLayout, guesses: np.ndarray) -> np.ndarray:
    for part in (layout.row, layout.smooth):
        guesses[:, part] = unit_rows(guesses[:, part])
    guesses[:, layout.squares], guesses[:, layout.degree] = FIRST_SQUARES, 0
    return guesses
