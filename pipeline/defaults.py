"""The settings that subgcon chooses for a graph by itself. None of them depends on labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from subgcon.pipeline.features.structural import STRUCTURAL_WIDTH
from subgcon.pipeline.graph.weights import has_weights
from subgcon.pipeline.options import EncoderSettings, ObjectiveSettings, Recipe
from subgcon.store.shards import Shards

_FULL_BUDGET_EDGES = 2_000_000  # Past this, the centres for each edge fall with the fourth root of the edges.
_LEAST_BUDGET = 1 / 3  # of the full one
_FEWEST_STEPS = 100
_ROW_WIDTH = 128
_KIND_WIDTH = 16
_DENSE_DEGREE = 12  # From this mean degree on, the rows reach as far as the smooth directions, which cost 24 passes.
_SIZING_SUBGRAPHS = {"sampler", "hops", "fanout", "min_nodes", "adaptive_fanout", "layers"}
_ASKING_FOR_AN_ENCODER = (
    {*EncoderSettings.model_fields, *ObjectiveSettings.model_fields} - {"hidden", "temperature"}
) | {"learning_rate", "weight_decay", "pull", "average_steps", "clip", "induced", "small_subgraphs"}


@dataclass(frozen=True)
class Purpose:
    settings: dict[str, Any]
    centres_per_edge: float
    centres_per_node: float
    negative_power: float  # Negatives are drawn by degree to this power; a low one leaves popularity in the vectors.
    # The rows are exported through one pass for each pair (a, b), which makes a x + b D^-1/2 A D^-1/2 x.
    row_filter: tuple[tuple[float, float], ...]


PURPOSES = {
    "features": Purpose(
        {"hops": 4, "fanout": 2, "max_nodes": 8, "row_temperature": 0.2, "row_rate": 0.8, "negatives": 128},
        centres_per_edge=3,
        centres_per_node=60,
        negative_power=1,
        row_filter=((1, 4), (1, 1)),
    ),
    "retrieval": Purpose(
        {"hops": 1, "fanout": 6, "max_nodes": 7, "row_temperature": 0.08, "row_rate": 0.6, "negatives": 192},
        centres_per_edge=6,
        centres_per_node=30,
        negative_power=0.25,
        row_filter=((1, 2), (1, -0.45)),  # The second pass sharpens what the first has blurred.
    ),
}


def resolve_recipe(given: Mapping[str, Any], graphs: Sequence[Shards], has_features: bool) -> Recipe:
    """The recipe for these graphs: `given` settings, then the preset's, then what suits the first graph."""
    asked, shards = Recipe.parse(given), graphs[0]
    chosen: dict[str, Any] = {} if has_features or "feature_mask" in asked.model_fields_set else {"feature_mask": 0.6}
    if not asked.rows:
        return Recipe.parse({**chosen, **given})
    purpose = given.get("purpose") or ("retrieval" if shards.bipartite else "features")
    chosen |= {"purpose": purpose}
    if asked.preset == "default":
        chosen |= _subgraph_settings(given, graphs, PURPOSES[purpose])
    if not given.keys() & _ASKING_FOR_AN_ENCODER and (purpose == "retrieval" or not has_features):
        chosen["encoder"] = "none"
    has_encoder = given.get("encoder", chosen.get("encoder")) != "none"
    chosen |= {name: PURPOSES[purpose].settings[name] for name in ("row_temperature", "row_rate", "negatives")}
    # Rows in one step do not see each other's moves, so a step takes only a small share of the nodes.
    chosen["row_batch_size"] = min(max(1 << (shards.num_nodes // 8).bit_length() >> 1, 512), 16384)
    if not has_encoder:
        chosen |= {f"row_{name}": given[name] for name in ("batch_size", "temperature") if name in given}
    chosen["kind_width"] = _KIND_WIDTH if purpose == "features" and shards.schema.has_choice_of_kinds else 0
    chosen["smooth_directions"] = given.get("smooth_directions", shards.mean_degree < _DENSE_DEGREE)
    beside_smooth = 0 if has_encoder else asked.hidden - STRUCTURAL_WIDTH * chosen["smooth_directions"]
    chosen["row_width"] = asked.hidden if purpose == "retrieval" else max(min(asked.hidden, _ROW_WIDTH), beside_smooth)
    return Recipe.parse({**chosen, **given})


def _subgraph_settings(given: Mapping[str, Any], graphs: Sequence[Shards], purpose: Purpose) -> dict[str, Any]:
    asked, is_weighted = Recipe.parse(given), all(map(has_weights, graphs))
    chosen = {name: purpose.settings[name] for name in ("hops", "fanout", "max_nodes")}
    # With many neighbours, those further away add little but noise.
    chosen["fanout"] = min(max(round(graphs[0].mean_degree / 4), chosen["fanout"]), chosen["max_nodes"] - 1)
    chosen["sampler"] = "degree" if "degree_power" in given else "weight" if is_weighted else "uniform"
    chosen["layers"] = asked.layers
    chosen["hops"] = max(chosen["hops"], asked.layers or 1, 2 * asked.multi_scale)
    if given.keys() & _SIZING_SUBGRAPHS:
        del chosen["max_nodes"]
    return chosen


def default_steps(recipe: Recipe, graphs: Sequence[Shards]) -> int:
    return max(encoder_steps(graphs) * (recipe.encoder != "none"), row_steps(recipe, graphs[0]) * recipe.rows)


def encoder_steps(graphs: Sequence[Shards]) -> int:
    """An encoder's size does not grow with the graph, so a larger graph needs only a few more steps."""
    return 10 * round(15 * max(sum(shards.num_nodes for shards in graphs) / 10_000, 1) ** 0.25)


def row_steps(recipe: Recipe, shards: Shards) -> int:
    """A whole budget for the rows."""
    purpose = PURPOSES[recipe.purpose]
    centres = max(purpose.centres_per_edge * shards.num_edges, purpose.centres_per_node * shards.num_nodes)
    centres *= max(min(_FULL_BUDGET_EDGES / shards.num_edges, 1) ** 0.25, _LEAST_BUDGET)
    return max(10 * round(centres / (recipe.row_batch_size or 1) / 10), _FEWEST_STEPS)


def describe_choices(recipe: Recipe) -> str:
    """For the log."""
    parts = [f"purpose {recipe.purpose}", f"vectors of width {recipe.hidden}"]
    if recipe.rows:
        parts.append(f"rows of width {recipe.row_width} in batches of {recipe.row_batch_size:,}")
    parts.append("no encoder" if recipe.encoder == "none" else f"the encoder {recipe.encoder}")
    return ", ".join([*parts, f"the sampler {recipe.sampler} with up to {recipe.slots} nodes in {recipe.hops} hops"])
