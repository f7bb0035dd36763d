"""Defaults and limits, in a module that loads at once so that ``--help`` can show them."""

from pathlib import Path
from typing import Final

LISTEN: Final = "127.0.0.1:50051"
METRICS: Final = "127.0.0.1:9464"
STATE: Final = Path("ranwatt-state")
BLOCK_PERIODS: Final = 20

MAX_CELLS: Final = 200
"""The number of cells that one core can answer in time, at one report a second from each."""
MAX_UNWRITTEN: Final = 200_000
"""Reports kept in memory while the store cannot take them."""
MAX_UNANSWERED: Final = 1024
"""Reports that a node may send ahead of their Controls."""
SETUP_TIMEOUT_S: Final = 10.0
