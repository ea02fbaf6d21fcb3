import pytest

import subgcon
from tests.graphs import Example


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels(tmp_path_factory):
    """On a clean checkout each of a dozen Ray workers would otherwise compile them, all on the same few cores."""
    folder = tmp_path_factory.mktemp("compiling")
    subgcon.run(**Example.random().write(folder), out=folder, parts=4, hidden=16, max_steps=2)
