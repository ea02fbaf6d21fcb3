"""From shards to embeddings."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.embeddings import read_embeddings as read_embeddings


def __getattr__(name: str) -> Any:
    if name != "read_embeddings":
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    from pipeline.embeddings import read_embeddings

    return read_embeddings
