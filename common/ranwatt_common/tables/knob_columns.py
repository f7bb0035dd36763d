"""Names the CSV column of each extra knob, that is, of each knob besides the five radio knobs."""

import zlib
from collections.abc import Container, Iterable
from typing import Final

from ranwatt_common.tables.reader import column_name

KNOB_LIST: Final = "more_knobs"
"""The column that lists a row's extra knobs. It tells a knob that a cell lacks from an unknown level."""
_PREFIX: Final = "knob_"


def knob_columns(knobs: Iterable[str], taken: Container[str]) -> dict[str, str]:
    """Return each knob's column name: the knob's own name, with a prefix if that is reserved or ``taken``."""

    def plain(knob: str) -> bool:
        reserved = knob in taken or knob == KNOB_LIST or knob.startswith((_PREFIX, "asked_", "baseline_"))
        return not reserved and column_name(knob) == knob

    return {knob: knob if plain(knob) else _escaped(knob) for knob in sorted(knobs)}


def find_knob_column(knob: str, columns: Container[str]) -> str:
    """Return the name of the column, among a file's ``columns``, that holds an extra knob's level."""
    return _escaped(knob) if _escaped(knob) in columns else knob


def _escaped(knob: str) -> str:
    # Readers take a__b and a_b for one heading, so a checksum keeps such names apart.
    checksum = "" if column_name(knob) == knob else f"_{zlib.crc32(knob.encode()):08x}"
    return column_name(_PREFIX + knob + checksum)
