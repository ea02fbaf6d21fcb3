"""The Python API. Each operation takes its subcommand's flags as keyword arguments.

Names are imported on first use, so reading embeddings loads neither torch nor Ray.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobs.submission import submit as submit
    from partition.errors import UserError as UserError
    from partition.stage import partition as partition
    from pipeline.embeddings import read_embeddings as read_embeddings
    from pipeline.evaluation import evaluate as evaluate
    from pipeline.exporting.stage import export as export
    from pipeline.finetuning import finetune as finetune
    from pipeline.inspection import inspect as inspect
    from pipeline.interop import read_part as read_part
    from pipeline.interop import sample_subgraphs as sample_subgraphs
    from pipeline.reporting.page import report as report
    from pipeline.run import run as run
    from pipeline.training.stage import train as train

_MODULES = {
    "UserError": "partition.errors",
    "evaluate": "pipeline.evaluation",
    "export": "pipeline.exporting.stage",
    "finetune": "pipeline.finetuning",
    "inspect": "pipeline.inspection",
    "partition": "partition.stage",
    "read_embeddings": "pipeline.embeddings",
    "read_part": "pipeline.interop",
    "report": "pipeline.reporting.page",
    "run": "pipeline.run",
    "sample_subgraphs": "pipeline.interop",
    "submit": "jobs.submission",
    "train": "pipeline.training.stage",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'subgcon' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return list(_MODULES)
