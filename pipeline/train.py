"""The training stage: graphs in, a model out."""

from collections.abc import Mapping
from typing import Any

from subgcon.allocator import spin_briefly
from subgcon.errors import UserError
from subgcon.partitioning.inputs.options import LabelSettings
from subgcon.pipeline.options import TRAIN_GROUPS, Recipe
from subgcon.settings import parse_groups
from subgcon.store.publishing import Contents, Draft, fingerprint, publish
from subgcon.store.shards import Shards
from subgcon.store.storage import absolute
from subgcon.store.versions import Version, resolve


def train(**settings: Any) -> Version:
    """Train a model on `graph` and publish it under `out`. Takes the flags of `subgcon train`."""
    return train_stage({"from_model" if name == "from" else name: value for name, value in settings.items()})


def train_stage(settings: Mapping[str, Any], continues: bool = False, fresh: bool = False) -> Version:
    """With `continues`, the newest model at `out` is carried on where it can be. `fresh` says that it must not."""
    spin_briefly()
    inputs, job, recipe, workers, _, start = parse_groups(settings, TRAIN_GROUPS, optional=[LabelSettings])
    labels = stopping_labels(settings, recipe)
    given = recipe.model_dump(include={name for name, value in settings.items() if value is not None})
    graphs = [Shards.open(url) for url in inputs.graph]
    named = [resolve(start.from_model, "model")] if start.from_model else []
    identity: dict[str, Any] = {"graphs": [shards.version.name for shards in graphs]}
    if named and len(graphs) > 1:
        raise UserError("--from carries a model on to one graph; give only that --graph")
    if named and _is_newest_in(job.out, str(start.from_model), named[0]):
        continues = True  # Its name changes with every result, so nothing would ever be up to date.
    elif named:
        # Not the name itself, which would keep every model of a chain from --keep. Each is whole without the last.
        identity["from"] = fingerprint(named[0].name)
    elif fresh:
        identity["fresh"] = True
    if labels:
        from subgcon.partitioning.inputs.labels import labels_fingerprint

        identity["labels"] = labels_fingerprint(labels)

    def build(draft: Draft) -> Contents:
        from subgcon.pipeline.learning.building import build_model
        from subgcon.pipeline.learning.order import Order

        order = Order(graphs, given, labels, job, workers, draft)
        return build_model(order, named[0] if named else draft.previous, must_continue=bool(named))

    return publish(
        job.out,
        "model",
        settings=given,
        inputs=identity,
        build=build,
        keep=job.keep,
        force=job.force,
        reads=[*(shards.version for shards in graphs), *named],
        code=["subgcon", recipe.encoder] if recipe.is_custom else ["subgcon"],
        continues=continues and not fresh,
    )


def _is_newest_in(out: str, url: str, model: Version) -> bool:
    """Whether `url`, where `model` was found, stands for whichever version of `out` is the newest."""
    return absolute(url) != model.url and model.url.rpartition("/")[0] == absolute(out)


def stopping_labels(settings: Mapping[str, Any], recipe: Recipe) -> LabelSettings | None:
    if (recipe.early_stop == "probe") != (settings.get("labels") is not None):
        raise UserError("training reads --labels for --early-stop probe, and only then; give both or neither")
    return LabelSettings.pick(settings) if recipe.early_stop == "probe" else None
