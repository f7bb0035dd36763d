"""The settings of a gNB's network slice, and the caps that can be put on its share of the PRBs."""

from collections.abc import Sequence
from typing import Annotated, Final, Self

from pydantic import Field, model_validator

from ranwatt_common.config_file import Percent, SettingsTable
from ranwatt_common.errors import InputError

PRB_SHARES: Final = tuple(tenths / 10 for tenths in range(2, 11))
"""The default levels of a cap on a slice, as shares of the cell's PRBs."""
LEAST_PRBS: Final = 2
"""A cap must leave this many PRBs. srsRAN rounds a cap down to whole PRBs, so a small cap can leave none."""
NARROWEST_PRBS: Final = 24
"""The PRBs assumed for a cell whose width is not given: those of 10 MHz at 30 kHz."""

Plmn = Annotated[str, Field(pattern=r"^[0-9]{5,6}$")]
Sst = Annotated[int, Field(ge=0, le=255, strict=True)]


class SliceTable(SettingsTable):
    """A slice's identity, and its shares of the PRBs as the gNB's own configuration sets them.

    A gNB cannot be asked for these shares, and each cap overwrites all three, so the user must state them.
    """

    plmn: Plmn | None = None
    sst: Sst = 1
    sd: int | None = Field(default=None, ge=0, le=0xFFFFFF, strict=True)
    min_percent: Percent = 0
    max_percent: Percent = 100
    dedicated_percent: Percent = 0

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if not self.dedicated_percent <= self.min_percent < self.max_percent:
            raise ValueError("dedicated_percent may not exceed min_percent, which must be below max_percent")
        return self


def check_prb_shares(shares: Sequence[float], prbs: int | None, key: str) -> None:
    """Refuse caps on a cell's PRBs that are not whole percentages, or that leave too few of ``prbs``.

    :param key: the setting that the error message names.
    """
    if any(abs(100 * share - round(100 * share)) > 1e-6 for share in shares):
        raise InputError(f"{key}: a cap on PRBs takes whole percentages, such as 0.25")
    if prbs and min(shares) * prbs < LEAST_PRBS:
        raise InputError(f"{key}: {min(shares):g} leaves fewer than {LEAST_PRBS} of {prbs} PRBs")
