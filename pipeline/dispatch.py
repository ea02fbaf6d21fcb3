"""Choosing where a stage's work runs: in this process, or on Ray."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

from subgcon.pipeline.executor import Executor, ThisProcess
from subgcon.pipeline.worker_options import MachineSettings, WorkerSettings
from subgcon.ray_session import choose_address
from subgcon.settings import JobSettings
from subgcon.store.publishing import Draft


def ray_address(job: JobSettings, settings: MachineSettings) -> str | None:
    needs_ray = isinstance(settings, WorkerSettings) and settings.trainers > 1
    return choose_address(job.ray) or ("local" if needs_ray else None)


def with_executor[T](job: JobSettings, settings: MachineSettings, draft: Draft, work: Callable[[Executor], T]) -> T:
    """On Ray, `work` runs again whenever a worker is lost, so it must carry on from what the draft holds."""
    if address := ray_address(job, settings):
        from subgcon.pipeline.cluster.recovery import run_on_ray

        return run_on_ray(address, job, settings, draft, work)
    # Chunks and blocks already fill the cores, and a BLAS's own threads spin, which on a busy machine is ruinous.
    with threadpool_limits(1, "blas"):
        return work(ThisProcess(settings, job.scratch))
