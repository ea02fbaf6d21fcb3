"""The GPUs of this machine that torch can use."""

import logging
import warnings

from subgcon.errors import UserError
from subgcon.pipeline.worker_options import WorkerSettings

log = logging.getLogger("subgcon")


def local_gpus_for(settings: WorkerSettings) -> int:
    """How many GPUs the trainers take on this machine: one each, or none."""
    if settings.device == "cpu":
        return 0
    if settings.device == "auto":
        found, fault = _usable_gpus()
        if fault:
            log.warning("training on CPUs, since %s", fault)
        if not found:
            return 0
    require_gpus(settings.trainers)
    return settings.trainers


def current_gpu() -> str:
    """With its number, since each new thread starts on GPU 0."""
    import torch

    require_gpus(1)
    return f"cuda:{torch.cuda.current_device()}"


def require_gpus(count: int) -> None:
    found, fault = _usable_gpus()
    if fault:
        raise UserError(f"{fault}, or give --device cpu")
    if found < count:
        advice = "lower --trainers, or give --device cpu" if found else "give --device cpu"
        raise UserError(f"this job needs {count} GPUs, one for each trainer, and this machine has {found}; {advice}")


def _usable_gpus() -> tuple[int, str | None]:
    """Their number, and what is wrong if there are some that cannot be used."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        # The count comes from the driver's own library, which also answers when CUDA cannot start.
        listed, is_usable = torch.cuda.device_count(), torch.cuda.is_available()
    if listed and not is_usable:
        return 0, (
            f"the NVIDIA driver cannot run CUDA {torch.version.cuda}, which this torch was built for; "
            "update the driver or install a torch for an older CUDA"
        )
    return listed, None
