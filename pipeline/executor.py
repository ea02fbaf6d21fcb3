"""What a stage asks of the place where it runs, and the answer for this process."""

from typing import TYPE_CHECKING, Protocol

from subgcon.machine import machine_memory, num_cores
from subgcon.pipeline.devices import current_gpu, local_gpus_for
from subgcon.pipeline.features.sources import InputSource
from subgcon.pipeline.graph.machines import Machines, ThisMachine
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.batches import BatchMaker, BatchSource
from subgcon.pipeline.training.metrics import Report
from subgcon.pipeline.worker_options import MachineSettings, as_worker_settings
from subgcon.store.shards import Shards

if TYPE_CHECKING:
    from subgcon.pipeline.training.job import TrainingJob

SAMPLERS_PER_GPU = 4


class Executor(Protocol):
    def memories(self) -> list[int]:
        """The bytes of memory of each machine."""

    def machines(self, shards: Shards) -> Machines:
        """Load a graph. Batch requests number the graphs in the order of these calls."""

    def batches(self, recipe: Recipe, scaling: InputSource) -> BatchSource: ...

    def train(self, job: "TrainingJob", source: BatchSource, report: Report) -> None: ...


class ThisProcess:
    def __init__(self, settings: MachineSettings, scratch: str | None) -> None:
        self._settings, self._scratch = as_worker_settings(settings), scratch
        self._loaded: list[ThisMachine] = []
        self._on_gpu = local_gpus_for(self._settings) > 0
        self._passes_gpu = current_gpu() if settings.device == "cuda" else None

    def memories(self) -> list[int]:
        return [machine_memory()]

    def machines(self, shards: Shards) -> Machines:
        self._loaded.append(ThisMachine(shards, self._scratch, self._passes_gpu))
        return self._loaded[-1]

    def batches(self, recipe: Recipe, scaling: InputSource) -> BatchSource:
        threads = self._settings.samplers or (SAMPLERS_PER_GPU if self._on_gpu else 1)
        return BatchMaker([machine.graph for machine in self._loaded], recipe, scaling, threads)

    def train(self, job: "TrainingJob", source: BatchSource, report: Report) -> None:
        import torch

        from subgcon.pipeline.training.loop import run_trainer

        device = torch.device(current_gpu() if self._on_gpu else "cpu")
        threads = self._settings.trainer_cpus or min(torch.get_num_threads(), num_cores())
        run_trainer(job, source, device, report, threads)
