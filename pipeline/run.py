"""The whole job: partition, train and export, into OUT/graph, OUT/model and OUT/embeddings."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from partition import storage
from partition.inputs.options import InputSettings, LabelSettings
from partition.options import PartitionSettings
from partition.ray_session import choose_address
from partition.settings import JobSettings, Settings, parse_groups
from partition.stage import partition
from partition.versions import Version
from pipeline.exporting.stage import export
from pipeline.options import RUN_GROUPS, MachineSettings, Recipe, WorkerSettings
from pipeline.training.stage import stopping_labels, train


class Outputs(NamedTuple):
    graph: Version
    model: Version
    embeddings: Version


def run(graph: object = None, /, **settings: Any) -> Outputs:
    """Takes the flags of `subgcon run`, and an in-memory DGL or PyG graph in place of `edges`."""
    optional: list[type[Settings]] = [LabelSettings, InputSettings] if graph is not None else [LabelSettings]
    _, job, _, recipe, workers, _ = parse_groups(settings, RUN_GROUPS, optional)
    if labels := stopping_labels(settings, recipe):
        from partition.inputs.labels import labels_fingerprint

        labels_fingerprint(labels)
    if recipe.is_custom:
        from pipeline.model.encoder import build_encoder

        build_encoder(recipe, 1)
    out = storage.absolute(job.out)
    storage.check_writable(out)

    def stage(folder: str, *groups: type[Settings]) -> dict[str, Any]:
        names = {name for group in groups for name in group.model_fields} | set(JobSettings.model_fields)
        return {name: settings[name] for name in names & settings.keys()} | {"out": f"{out}/{folder}"}

    with ExitStack() as stack:
        if address := choose_address(job.ray):
            from pipeline.cluster.resources import session

            stack.enter_context(session(address, job, workers))  # One Ray for all stages, checked up front.
        elif workers.device == "cuda":
            from pipeline.workers import require_gpus

            require_gpus(workers.trainers)
        shards = partition(graph, **stage("graph", InputSettings, PartitionSettings))
        model = train(graph=shards.url, **stage("model", Recipe, WorkerSettings, LabelSettings))
        inputs = {"graph": shards.url, "model": model.url, "encoder": recipe.encoder}
        return Outputs(shards, model, export(**inputs, **stage("embeddings", MachineSettings)))
