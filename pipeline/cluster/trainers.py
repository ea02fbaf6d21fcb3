"""The trainers, as actors that form one process group.

Checkpoints and recovery are our own, so Ray Train would only add its six helper processes, and their start.
"""

import os
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from subgcon.allocator import collect_less_often, spin_briefly
from subgcon.errors import UserError
from subgcon.machine import num_cores
from subgcon.ray_cluster import CLUSTER_BUSY, Bundle
from subgcon.ray_session import is_private

if TYPE_CHECKING:
    from subgcon.pipeline.sampling.batches import BatchSource
    from subgcon.pipeline.training.job import TrainingJob
    from subgcon.pipeline.training.metrics import Report, Row

_RELAY_SECONDS = 0.5


class TrainerActor:
    def __init__(self) -> None:
        collect_less_often()
        spin_briefly()
        self._rows: deque[Row] = deque()
        self._store: Any = None

    def locate(self) -> tuple[str, list[str]]:
        """Its machine, and the GPUs that Ray gave it."""
        return ray.get_runtime_context().get_node_id(), [str(each) for each in ray.get_gpu_ids()]

    def take_gpu(self, own: str, on_machine: list[str]) -> None:
        """NCCL takes the fastest way between two GPUs only if a process can see both."""
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join([own, *(each for each in on_machine if each != own)])
        from subgcon.pipeline.devices import require_gpus

        require_gpus(1)  # Ray also counts the GPUs that torch cannot use.

    def open_meeting(self) -> tuple[str, int]:
        from torch import distributed

        host = ray.util.get_node_ip_address()
        self._store = distributed.TCPStore(host, 0, is_master=True, wait_for_workers=False)
        return host, self._store.port

    def train(
        self, job: "TrainingJob", source: "BatchSource", trainer: int, threads: int, meeting: str | tuple[str, int]
    ) -> None:
        """`meeting` is a file or an address."""
        import torch
        from torch import distributed

        from subgcon.pipeline.training.loop import run_trainer

        on_gpu, count = job.workers.device == "cuda", job.workers.trainers
        if count > 1:
            store = (
                distributed.FileStore(meeting, count) if isinstance(meeting, str) else distributed.TCPStore(*meeting)
            )
            distributed.init_process_group("nccl" if on_gpu else "gloo", store=store, rank=trainer, world_size=count)
        run_trainer(job, source, torch.device("cuda:0" if on_gpu else "cpu"), self._rows.append, threads)

    def take_rows(self) -> list["Row"]:
        """The metrics since the last call."""
        return [self._rows.popleft() for _ in range(len(self._rows))]


def run_trainers(job: "TrainingJob", bundle: Bundle, source: "BatchSource", report: "Report", timeout: float) -> None:
    settings = job.workers
    threads = settings.trainer_cpus or (max(num_cores() // settings.trainers, 1) if is_private() else 1)
    # Rows need the memory of several machines more than they need a short way between trainers.
    strategy = "SPREAD" if job.rows and not bundle["GPU"] else "PACK"
    with _started([bundle] * settings.trainers, strategy) as trainers, tempfile.TemporaryDirectory() as folder:
        try:
            places = ray.get([trainer.locate.remote() for trainer in trainers], timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise UserError(f"the trainers did not start in {timeout:g} s; {CLUSTER_BUSY}") from None
        if bundle["GPU"]:
            _hand_out_gpus(trainers, places)
        # Torch's store listens on every interface, so a private Ray's trainers meet in a file instead.
        is_local = is_private() or len(trainers) == 1
        meeting = f"{folder}/meeting" if is_local else ray.get(trainers[0].open_meeting.remote())
        running = [each.train.remote(job, source, at, threads, meeting) for at, each in enumerate(trainers)]
        while running:
            finished, running = ray.wait(running, timeout=_RELAY_SECONDS)
            for row in ray.get(trainers[0].take_rows.remote()):
                report(row)
            ray.get(finished)


@contextmanager
def _started(bundles: list[Bundle], strategy: str) -> Iterator[list[Any]]:
    group = placement_group([{kind: count for kind, count in each.items() if count} for each in bundles], strategy)
    actor: Any = ray.remote(num_cpus=bundles[0]["CPU"], num_gpus=bundles[0]["GPU"])(TrainerActor)
    try:
        in_group = (PlacementGroupSchedulingStrategy(group, at) for at in range(len(bundles)))
        yield [actor.options(scheduling_strategy=each, max_concurrency=2).remote() for each in in_group]
    finally:
        remove_placement_group(group)  # Which ends its actors.


def _hand_out_gpus(trainers: Sequence[Any], places: Sequence[tuple[str, list[str]]]) -> None:
    on_machine = {machine: [gpus[0] for other, gpus in places if other == machine] for machine, _ in places}
    pairs = zip(trainers, places, strict=True)
    ray.get([trainer.take_gpu.remote(gpus[0], on_machine[machine]) for trainer, (machine, gpus) in pairs])
