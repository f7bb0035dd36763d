"""Defaults and limits, in a module that loads at once so that ``--help`` can show them."""

from pathlib import Path
from typing import Final

LISTEN: Final = "127.0.0.1:50051"
METRICS: Final = "127.0.0.1:9464"
STATE: Final = Path("ranwatt-state")
BLOCK_PERIODS: Final = 20

MAX_CELLS: Final = 2000
"""A bound on memory and open files. A process refuses cells sooner if it could not answer them in time."""
MAX_UNWRITTEN: Final = 200_000
"""Reports kept in memory while the store cannot take them."""
MAX_UNANSWERED: Final = 1024
"""Reports that a node may send ahead of their Controls."""
SETUP_TIMEOUT_S: Final = 10.0
