"""Settings of training and what follows it. Imports nothing heavy, so that the command starts quickly."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from subgcon.partitioning.inputs.options import InputSettings, LabelSettings
from subgcon.partitioning.options import PartitionSettings
from subgcon.pipeline.worker_options import MachineSettings, WorkerSettings
from subgcon.settings import JobSettings, Settings, Url, Urls

BUILT_IN_ENCODERS = ("gcn", "sage", "gat", "none")


class SamplerSettings(Settings):
    sampler: Literal["degree", "uniform", "weight", "walk", "ppr"] = "degree"
    """How neighbours are chosen: against degree, evenly, by edge weight, by random walks or by PageRank."""
    hops: int = Field(2, ge=1, le=16)
    """How many steps a subgraph reaches from its centre."""
    fanout: int = Field(5, ge=1, le=1024)
    """How many neighbours are drawn for each node."""
    max_nodes: int = Field(16, ge=2, le=1024)
    """The most nodes in a subgraph, with the centre."""
    max_edges: int | None = Field(None, ge=1)
    """The most edges in a subgraph."""
    degree_power: float = Field(0.5, ge=0, le=4)
    """The degree sampler draws a neighbour in proportion to degree ** -power."""
    restart: float = Field(0.15, gt=0, lt=1)
    """The chance that a walk or PageRank returns to the centre."""
    tolerance: float = Field(2e-4, ge=1e-7, le=0.1)
    """The error that PageRank may leave for each unit of degree."""
    induced: bool = False
    """Keep all edges between a subgraph's nodes, not only the sampled ones."""
    adaptive_fanout: bool = False
    """Draw more neighbours around centres of low degree and fewer around hubs."""
    min_edge_weight: float = Field(0, ge=0)
    """Never sample edges lighter than this."""
    min_nodes: int = Field(1, ge=1)
    """Subgraphs with fewer nodes are treated as --small-subgraphs says."""
    small_subgraphs: Literal["extend", "similar", "skip"] = "extend"
    """Reach further, add nodes with similar features, or leave the centre out of training."""
    fixed_samples: bool = False
    """Give a centre the same subgraph in every epoch."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.min_nodes > self.max_nodes:
            raise ValueError(f"--min-nodes {self.min_nodes} is above --max-nodes {self.max_nodes}")
        if self.max_edges and self.max_edges < self.min_nodes - 1:
            raise ValueError(f"--max-edges {self.max_edges} cannot connect --min-nodes {self.min_nodes}")
        return self

    @property
    def slots(self) -> int:
        """The most nodes that a subgraph can have."""
        if self.sampler in ("walk", "ppr") or self.adaptive_fanout:
            return self.max_nodes
        return min(self.max_nodes, max(self.min_nodes, sum(self.fanout**hop for hop in range(self.hops + 1))))

    @property
    def cdf_column(self) -> str | None:
        """The name of the running sums of weight that draws follow; None for uniform draws."""
        kind = {"degree": f"degree{self.degree_power}", "weight": "weight"}.get(self.sampler)
        return f"cdf-{kind or 'even'}-{self.min_edge_weight}" if kind or self.min_edge_weight else None


class EncoderSettings(Settings):
    encoder: str = "gcn"
    """The encoder of features: gcn, sage, gat, none, or your own torch module as package.module:Class."""
    layers: int | None = Field(None, ge=1, le=16)
    """The number of graph layers. It follows --hops where you set it."""
    hidden: int = Field(256, ge=2, le=8192)
    """The width of the layers and of the embeddings."""
    heads: int = Field(4, ge=1)
    """The number of attention heads in gat."""
    activation: Literal["leaky", "prelu", "relu"] = "leaky"
    """The function between layers."""
    final_activation: bool = True
    """Apply the activation after the last layer too."""
    bias: bool = False
    """Learn a bias in each layer."""
    init: Literal["spectral", "random"] = "spectral"
    """Start from the features' principal directions, or from random weights."""
    smoothing: int = Field(2, ge=0, le=16)
    """How many passes average each node's encoded vector with its neighbours'."""
    own_share: float | None = Field(None, ge=0, le=1)
    """The share of a node's own features beside its neighbourhood's. Default: half, or more if neighbours differ."""

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.is_custom and not re.fullmatch(r"[\w.]+:\w+", self.encoder):
            raise ValueError(f"--encoder is gcn, sage, gat, none or package.module:Class, not {self.encoder!r}")
        if self.encoder == "gat" and self.hidden % self.heads:
            raise ValueError(f"gat splits --hidden {self.hidden} among --heads {self.heads}; make it a multiple")
        return self

    @property
    def is_custom(self) -> bool:
        return self.encoder not in BUILT_IN_ENCODERS


class ObjectiveSettings(Settings):
    loss: Literal["infonce", "margin"] = "infonce"
    """InfoNCE against the whole batch, or the authors' margin loss against one other subgraph."""
    anchor: Literal["alone", "in-subgraph"] = "alone"
    """Compare the centre, encoded alone, with the rest of its subgraph; or encode and pool them together."""
    temperature: float = Field(0.4, gt=0)
    """The temperature of the encoder's InfoNCE loss."""
    hard_negatives: float = Field(0, ge=0)
    """Weigh each negative by exp(this x its similarity)."""
    margin: float = Field(0.5, gt=0, le=1)
    """The gap that the margin loss asks for."""
    views: int = Field(2, ge=1, le=2)
    """With two, a centre is compared with the summary of a second sample."""
    feature_mask: float = Field(0.2, ge=0, lt=1)
    """The share of input columns hidden in each view. For structural features, the default is 0.6."""
    edge_drop: float = Field(0, ge=0, lt=1)
    """The share of sampled edges dropped in each view."""
    multi_scale: bool = False
    """Compare the centre with a one-hop summary as well."""
    global_weight: float = Field(0, ge=0)
    """The weight of a whole-graph term, as in DGI."""

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.loss == "margin" and self.hard_negatives:
            raise ValueError("--hard-negatives needs --loss infonce: the margin loss has only one negative")
        return self


class ScheduleSettings(Settings):
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the first weights and of every batch."""
    batch_size: int = Field(256, ge=2)
    """The centres in a step of the encoder, over all trainers. Without an encoder, it sets --row-batch-size."""
    max_steps: int | None = Field(None, ge=0)
    """How many steps to take. By default the budget follows the size of the graph."""
    learning_rate: float = Field(0.006, gt=0)
    """The learning rate of the encoder, for Adam."""
    weight_decay: float = Field(0, ge=0)
    """The decay of the encoder's weights, decoupled as in AdamW."""
    pull: float = Field(10, ge=0)
    """A decay of the encoder towards its first weights, which keeps it from overfitting. Rows have none."""
    average_steps: int = Field(30, ge=1)
    """The published weights are a moving average over about this many steps."""
    clip: float = Field(1.0, gt=0)
    """The largest norm of the encoder's gradient."""
    early_stop: Literal["loss", "probe"] | None = None
    """Stop when the loss's moving average, or a probe on --labels, stops improving."""
    patience: int = Field(100, ge=1)
    """How many steps may pass without improvement before training stops early."""


class RowSettings(Settings):
    purpose: Literal["features", "retrieval"] = "features"
    """What the vectors are for: classifiers and clustering, or ranking likely edges (the default if bipartite)."""
    rows: bool = True
    """Learn a row for each node, and join it with what the encoder makes of the features."""
    row_width: int | None = Field(None, ge=2, le=8192)
    """The width of the rows. By default it follows --hidden."""
    smooth_directions: bool = True
    """Keep the graph's smoothest directions beside the rows. By default only a sparse graph does."""
    kind_width: int = Field(0, ge=0, le=256)
    """The values that a node keeps for the pattern of relations and directions. By default 16 if there is any."""
    row_batch_size: int | None = Field(None, ge=2)
    """The centres in a step of the rows, over all trainers. By default it follows the number of nodes."""
    row_temperature: float | None = Field(None, gt=0)
    """The temperature of the rows' loss. By default it follows --purpose."""
    row_rate: float | None = Field(None, gt=0)
    """The learning rate of the rows, for Adagrad. By default it follows --purpose."""
    negatives: int | None = Field(None, ge=1, le=65536)
    """How many random nodes a block of centres pushes its rows away from. By default it follows --purpose."""


class Recipe(RowSettings, ScheduleSettings, ObjectiveSettings, EncoderSettings, SamplerSettings):
    """Everything that decides what a model learns."""

    preset: Literal["default", "basic", "paper"] = "default"
    """A set of defaults for the other settings."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {**PRESETS.get(str(given.get("preset", "default")), {}), **given}
        if given.get("layers") is None and "hops" in given:
            values["layers"] = given["hops"]
        elif "hops" not in given and (layers := str(given.get("layers"))).isdecimal():
            values["hops"] = max(int(layers), values.get("hops", cls.model_fields["hops"].default))
        return values

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.sampler != "ppr" and (self.layers or 0) > self.hops:
            raise ValueError(
                f"--layers {self.layers} is above --hops {self.hops}: the export would read nodes further "
                "away than any that training saw; raise --hops or lower --layers"
            )
        if self.multi_scale and self.hops < 2:
            raise ValueError("--multi-scale compares one hop with two, so it needs --hops 2 or more")
        if not self.rows and (self.encoder == "none" or self.purpose == "retrieval"):
            needs = "--encoder none" if self.encoder == "none" else "--purpose retrieval"
            raise ValueError(f"{needs} needs --rows, which the presets basic and paper turn off")
        if self.purpose == "retrieval" and self.row_width not in (None, self.hidden):
            raise ValueError("with --purpose retrieval the vectors are as wide as the rows; set --hidden alone")
        return self

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> Self:
        """As a manifest has it. A setting that was added since has the value that describes what came before."""
        return cls.pick(_BEFORE_THEY_WERE_SETTINGS | dict(settings))


_BEFORE_THEY_WERE_SETTINGS: dict[str, Any] = {"rows": False, "purpose": "features"}
_PLAIN = {
    "rows": False,
    "views": 1,
    "feature_mask": 0.0,
    "anchor": "in-subgraph",
    "init": "random",
    "smoothing": 0,
    "own_share": 0.0,
} | {"learning_rate": 0.001, "pull": 0.0, "bias": True, "average_steps": 1}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {"layers": 1},
    "basic": _PLAIN
    | {"hops": 2, "fanout": 10, "max_nodes": 50, "layers": 2, "hidden": 256, "temperature": 0.5}
    | {"activation": "relu", "final_activation": False},
    "paper": _PLAIN
    | {"sampler": "ppr", "max_nodes": 20, "layers": 1, "hidden": 1024, "loss": "margin", "batch_size": 500}
    | {"activation": "prelu", "final_activation": True, "fixed_samples": True},
}


class TrainInputs(Settings):
    graph: Urls = Field(min_length=1)
    """The output of partition. Several graphs with the same features train one model."""


class ContinueSettings(Settings):
    from_model: Url | None = None
    """A model to carry on from, which keeps its vector space. Its flag is --from."""


class RunSettings(Settings):
    fresh: bool = False
    """Start a new vector space, even if --out holds a model that could be carried on."""


class ExportInputs(Settings):
    graph: Url
    """The output of partition: the graph that was trained on, or another with the same features."""
    model: Url
    """The output of train."""
    encoder: str | None = None
    """For a model with your own encoder, its import path again. Models never import code on their own."""

    @property
    def code(self) -> list[str]:
        """The code that the result depends on."""
        return ["subgcon", self.encoder] if self.encoder and ":" in self.encoder else ["subgcon"]


class VectorSettings(Settings):
    int8: bool = False
    """Store each vector as int8 values and one scale, in about a quarter of the bytes."""


# The groups whose fields are each operation's flags, config keys and keyword arguments.
PARTITION_GROUPS = (InputSettings, JobSettings, PartitionSettings)
TRAIN_GROUPS = (TrainInputs, JobSettings, Recipe, WorkerSettings, LabelSettings, ContinueSettings)
EXPORT_GROUPS = (ExportInputs, JobSettings, MachineSettings, VectorSettings)
RUN_GROUPS = (*PARTITION_GROUPS, Recipe, WorkerSettings, LabelSettings, RunSettings, VectorSettings)
