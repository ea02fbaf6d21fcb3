"""From an order to a staged model: plan, train, finish."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from subgcon.errors import Damaged, UserError
from subgcon.pipeline.defaults import PURPOSES, describe_choices, resolve_recipe
from subgcon.pipeline.dispatch import with_executor
from subgcon.pipeline.executor import Executor
from subgcon.pipeline.features import preparing
from subgcon.pipeline.features.drift import FeatureProfile, constant_columns, drift
from subgcon.pipeline.features.matching import describe_features, require_same_features
from subgcon.pipeline.features.scaling import FeatureScaling
from subgcon.pipeline.features.sources import NO_INPUTS, InputSource
from subgcon.pipeline.features.stored_rows import has_features, sample_by_type
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.short_numbers import FIXED, converted, widened
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.labels.labelled import labelled_nodes
from subgcon.pipeline.learning import finishing
from subgcon.pipeline.learning.continuing import (
    CannotContinue,
    encoder_code,
    is_due_for_renewal,
    model_to_continue,
    plan_to_continue,
)
from subgcon.pipeline.learning.order import Order, Plan
from subgcon.pipeline.learning.starting import plan_afresh
from subgcon.pipeline.learning.unseen import kept_back
from subgcon.pipeline.model.stored import PROFILE, WEIGHTS, Model, restored_encoder, space_of, stored_profile
from subgcon.pipeline.rows.carrying import edge_agreement
from subgcon.pipeline.rows.draws import add_degree_draws
from subgcon.pipeline.rows.pieces import Piece, write_pieces
from subgcon.pipeline.rows.places import PlaceLayout
from subgcon.pipeline.sampling.contexts import NodeDraws
from subgcon.pipeline.training.job import ProbeNodes, RowPlan, TrainingJob
from subgcon.pipeline.training.metrics import progress
from subgcon.pipeline.training.sizing import require_disk, require_memory
from subgcon.scratch import format_bytes
from subgcon.store import storage
from subgcon.store.fingerprints import fingerprint
from subgcon.store.publishing import Contents
from subgcon.store.shards import Chunk
from subgcon.store.versions import Version

log = logging.getLogger("subgcon")

_PROBE_LABELS = 2000


def build_model(order: Order, earlier: Version | None, must_continue: bool) -> Contents:
    first = order.graphs[0]
    recipe = resolve_recipe(order.given, order.graphs, has_features(first))
    for shards in order.graphs:
        require_same_features(shards, first.version.manifest, "the first graph")
        preparing.require_weights(shards, recipe)
        if shards.num_nodes < 2:
            raise UserError("training compares nodes with each other, so a graph needs at least two")
    probe = None
    if order.labels:
        nodes = labelled_nodes(first, order.labels)
        ranks, classes = nodes.without_test(_PROBE_LABELS)
        by_rank = nodes.ranks.argsort()
        probe = ProbeNodes(ranks, nodes.indices[by_rank[nodes.ranks.searchsorted(ranks, sorter=by_rank)]], classes)

    def work(executor: Executor) -> Contents:
        estimate = require_memory(recipe, order.graphs, order.workers.trainers, executor.memories())
        graphs = [executor.machines(shards) for shards in order.graphs]
        if recipe.rows and not order.draft.is_done("start"):  # Later, part of what it counts is on the disk already.
            graphs[0].prepare(partial(require_disk, recipe, order.draft.url))
        samples = sample_by_type(graphs)
        profile = FeatureProfile.of(first.schema, samples)
        if constant := constant_columns(profile, first.schema):
            log.info("these columns have one value throughout a sample: %s", ", ".join(constant[:20]))
        plan = _continued(order, graphs[0], earlier, must_continue, profile) if earlier else None
        plan = plan or plan_afresh(order, graphs, samples)
        log.info("%s; a trainer needs about %s", describe_choices(plan.model.recipe), format_bytes(estimate))
        if not order.draft.is_done("trained"):
            _train(order, executor, graphs, plan, probe)
        contents = _finish(order, graphs[0], plan, order.draft.result("trained"))
        files = [*contents.files, order.draft.stage(PROFILE, profile.to_bytes())]
        return Contents(files, contents.details | {"estimated_memory_bytes": estimate})

    return with_executor(order.job, order.workers, order.draft, work)


def _continued(
    order: Order, machines: Machines, earlier: Version, must_continue: bool, profile: FeatureProfile
) -> Plan | None:
    """The plan to carry on from `earlier`, or None for a new space."""
    try:
        plan = plan_to_continue(order, machines, model_to_continue(order, earlier, must_continue))
        trained = stored_profile(plan.model)
    except (CannotContinue, Damaged) as reason:
        if must_continue:
            raise UserError(f"cannot carry on from {storage.redact(earlier.url)}: {reason}") from None
        log.warning("starting a new vector space, which cannot be compared with the last: %s", reason)
        return None
    for objection in drift(trained, profile, machines.shards.schema):
        order.draft.object(f"{objection} (run --fresh starts a new vector space for such features)")
    return plan


def _train(order: Order, executor: Executor, graphs: Sequence[Machines], plan: Plan, probe: ProbeNodes | None) -> None:
    model, recipe, draft = plan.model, plan.model.recipe, order.draft
    source: InputSource = NO_INPUTS
    rows = None
    for machines in graphs:
        preparing.prepare_sampling(machines, recipe)
        if plan.encoder or recipe.small_subgraphs == "similar":
            source = preparing.prepare_inputs(machines, model.inputs)
    if recipe.rows:
        negatives = add_degree_draws(graphs[0], PURPOSES[recipe.purpose].negative_power)
        write = partial(_write_start, order, model.places_column, PlaceLayout.of(recipe))
        start = draft.once("start", lambda: [piece for pieces in graphs[0].map(write) for piece in pieces])
        draws = NodeDraws(plan.centres, negatives, order.graphs[0].type_starts)
        rows = RowPlan(draws, [Piece(*each) for each in start])
    num_steps = plan.num_steps if recipe.max_steps is None else recipe.max_steps
    sizes = [shards.num_nodes for shards in order.graphs]
    job = TrainingJob(recipe, order.workers, draft, sizes, num_steps, plan.encoder, rows, probe)
    log.info("training for %d steps", num_steps)
    with progress(num_steps) as report:
        executor.train(job, executor.batches(recipe, source), report)


def _write_start(order: Order, column: str, layout: PlaceLayout, graph: Graph, chunk: Chunk) -> list[Piece]:
    places = graph.columns[column][chunk.start : chunk.stop]
    rows, squares = converted(places[:, layout.row], FIXED), widened(places[:, layout.squares])
    return write_pieces(order.draft, "start", chunk.start, rows, squares)


def _finish(order: Order, machines: Machines, plan: Plan, trained: dict[str, Any]) -> Contents:
    draft, recipe, shards = order.draft, plan.model.recipe, machines.shards
    # Not the draft's name: another number of trainers would give other rows under the same one.
    model: Model = replace(plan.model, key=draft.once("key", lambda: uuid.uuid4().hex), version=None)
    if plan.encoder:
        model = replace(model, encoder=restored_encoder(recipe, model.inputs, storage.read_bytes(draft.path(WEIGHTS))))
    files, details = trained["files"], {}
    if recipe.rows:
        renews = is_due_for_renewal(plan)
        finishing.add_trained_places(machines, model, plan, draft, trained["rows"])
        for column in [plan.model.places_column] + [plan.centres] * bool(plan.continued):
            machines.drop(column)
        files += finishing.stage_places(machines, model, draft)
        if not plan.continued:
            model = replace(model, row_filter=PURPOSES[recipe.purpose].row_filter)
        if renews or not plan.continued:
            model = finishing.with_prior_and_join(machines, model, draft)
        _, agreement = edge_agreement(machines, model.places_column, PlaceLayout.of(recipe))
        details = {
            "row_filter": model.row_filter,
            "edge_agreement": agreement,
            "staleness": 0 if renews else plan.staleness,
        }
    arrays = [draft.stage(path, content) for path, content in model.files().items()]
    space = space_of(plan.continued) if plan.continued else fingerprint([draft.fingerprint, arrays])[:16]
    log.info("the vector space is %s%s", space, ", as before" if plan.continued else ", a new one")
    details |= describe_features(shards) | {
        "settings": recipe.model_dump(),
        "given": order.given,
        "counts": {"steps": trained["steps"], "features": shards.feature_width, "width": model.width},
        "loss": trained["loss"],
        "space": space,
        "continued_from": plan.continued and plan.continued.name,
        "encoder_code": encoder_code(recipe),
        "kept_back": kept_back(shards),
        "key": model.key,
        "id_type": shards.version.manifest["id_type"],
        "sparse_features": isinstance(model.inputs, FeatureScaling) and model.inputs.is_sparse,
        "own_share": model.own_share,
        "sources": {"graph": storage.redact(shards.version.url)},
    }
    return Contents(files + arrays, details)
