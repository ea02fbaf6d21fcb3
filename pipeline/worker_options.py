"""Settings of who does the work. None of them changes what is learnt."""

from typing import Literal

from pydantic import Field

from subgcon.settings import Settings, Size


class MachineSettings(Settings):
    shard_limit: Size | None = None
    """One machine of a cluster holds at most this much of the graph, such as 40GiB. By default its memory decides."""
    max_failures: int = Field(5, ge=0)
    """The job recovers from this many lost workers or machines before it gives up."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """With auto, each trainer takes a GPU where there are any. With cuda and no Ray, so do the export's passes."""


class WorkerSettings(MachineSettings):
    """Who does the training. A run may resume with other values."""

    trainers: int = Field(1, ge=1)
    """This many processes train together. More than one implies --ray local."""
    samplers: int | None = Field(None, ge=1)
    """This many Ray actors, or threads without Ray, sample. The default is one for each trainer, or four on GPUs."""
    trainer_cpus: int | None = Field(None, ge=1)
    """Each trainer uses this many threads. The default is one on a cluster, and otherwise its part of the cores."""
    compile: bool = False
    """Run the encoder through torch.compile, with CUDA graphs on a GPU."""
    checkpoint_every: int | None = Field(None, ge=1)
    """Write a checkpoint after this many steps. By default one is written every minute."""


def as_worker_settings(settings: MachineSettings) -> WorkerSettings:
    """The settings of a stage that trains, or those of one that does not and so takes no GPU for trainers."""
    return (
        settings if isinstance(settings, WorkerSettings) else WorkerSettings.parse({**dict(settings), "device": "cpu"})
    )
