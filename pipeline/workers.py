"""Where a stage's work runs: in this process, or on Ray."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from partition.errors import UserError
from partition.publishing import Draft
from partition.ray_session import choose_address
from partition.settings import JobSettings
from partition.shards import Shards
from pipeline.graph.machines import Machines, ThisMachine
from pipeline.options import MachineSettings, Recipe, WorkerSettings
from pipeline.sampling.batches import BatchMaker, BatchSource
from pipeline.sampling.scaling import FeatureScaling
from pipeline.training.metrics import Report

if TYPE_CHECKING:
    from pipeline.training.loop import TrainingJob

T = TypeVar("T")

SAMPLERS_PER_GPU = 4


class Workers(Protocol):
    def machines(self, shards: Shards) -> Machines:
        """Load a graph. Batch requests number the graphs in the order of these calls."""

    def batches(self, recipe: Recipe, scaling: FeatureScaling) -> BatchSource: ...

    def train(self, job: "TrainingJob", source: BatchSource, report: Report) -> None: ...


class ThisProcess:
    def __init__(self, settings: WorkerSettings, scratch: str | None) -> None:
        import torch

        self._settings, self._scratch = settings, scratch
        self._loaded: list[ThisMachine] = []
        if settings.device == "cuda":
            require_gpus(1)
        self._on_gpu = settings.device != "cpu" and torch.cuda.is_available()

    def machines(self, shards: Shards) -> Machines:
        self._loaded.append(ThisMachine(shards, self._scratch))
        return self._loaded[-1]

    def batches(self, recipe: Recipe, scaling: FeatureScaling) -> BatchSource:
        threads = self._settings.samplers or (SAMPLERS_PER_GPU if self._on_gpu else 1)
        return BatchMaker([machine.graph for machine in self._loaded], recipe, scaling, threads)

    def train(self, job: "TrainingJob", source: BatchSource, report: Report) -> None:
        import torch

        from pipeline.training.loop import train_rank

        device = torch.device("cuda", torch.cuda.current_device()) if self._on_gpu else torch.device("cpu")
        train_rank(job, source, device, report, self._settings.trainer_cpus or torch.get_num_threads())


def require_gpus(count: int) -> None:
    import torch

    if (found := torch.cuda.device_count()) < count:
        raise UserError(f"--device cuda needs {count} GPUs, one for each trainer, and this machine has {found}")


def ray_address(job: JobSettings, settings: MachineSettings) -> str | None:
    needs_ray = isinstance(settings, WorkerSettings) and settings.trainers > 1
    return choose_address(job.ray) or ("local" if needs_ray else None)


def with_workers(job: JobSettings, settings: MachineSettings, draft: Draft, work: Callable[[Workers], T]) -> T:
    """On Ray, `work` runs again whenever a worker is lost, so it must carry on from what the draft holds."""
    if address := ray_address(job, settings):
        from pipeline.cluster.recovery import run_on_ray

        return run_on_ray(address, job, settings, draft, work)
    return work(ThisProcess(WorkerSettings.parse(dict(settings)), job.scratch))
