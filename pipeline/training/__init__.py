"""Training. Torch reads the setting below once, when it is imported."""

import os

# By default an idle OpenMP thread spins for milliseconds, on a core that a sampler needs.
os.environ.setdefault("GOMP_SPINCOUNT", "15000")
