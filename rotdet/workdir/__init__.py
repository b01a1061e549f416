"""A run's files. Opening them executes nothing from them."""

from rotdet.workdir.folder import Workdir, open_model
from rotdet.workdir.run import Run

__all__ = ["Run", "Workdir", "open_model"]
