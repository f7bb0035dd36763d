"""The xApp's defaults and limits. This module imports nothing slow, so that ``--help`` is quick."""

from pathlib import Path
from typing import Final

LISTEN: Final = "127.0.0.1:50051"
METRICS: Final = "127.0.0.1:9464"
STATE: Final = Path("ranwatt-state")
BLOCK_PERIODS: Final = 20
SLEEP_AFTER_S: Final = 300.0
WAKE_FOR_S: Final = 3600.0
"""How long ``wake`` keeps a cell awake by default, unless its hours of sleep last longer."""

MAX_CELLS: Final = 200
"""The default for ``--max-cells``. Under ``save``, at a report a second, so many cells take half a core."""
MAX_UNWRITTEN: Final = 200_000
"""The most reports that are kept in memory while the database is full or unreachable."""
MAX_UNANSWERED: Final = 1024
"""The most Reports that a node may send without having received the Controls that answer them."""
SETUP_TIMEOUT_S: Final = 10.0
