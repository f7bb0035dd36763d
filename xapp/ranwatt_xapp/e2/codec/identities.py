"""3GPP's identities of a network, a slice and a UE, as E2's messages carry them."""

from dataclasses import dataclass
from typing import Final

DU_UE_ID: Final = "000100"
"""The PER bits that open a UE id in a DU's form, which holds only the UE's gNB-CU-UE-F1AP-ID."""


@dataclass(frozen=True, slots=True)
class Slice:
    """A network slice, with the least and the most of the cell's PRBs that the gNB's config gives it."""

    plmn: str
    """The network's MCC and MNC, as 5 or 6 digits."""
    sst: int
    sd: int | None = None
    min_percent: int = 0
    max_percent: int = 100

    def __str__(self) -> str:
        return f"the slice with PLMN {self.plmn}, SST {self.sst} and SD {self.sd}"


def pack_plmn(plmn: str) -> bytes:
    """Pack a PLMN's digits into 3GPP's three bytes: ``00101`` becomes ``00f110``."""
    digits = plmn[:3] + (plmn[5:] or "f") + plmn[3:5]
    return bytes.fromhex("".join(digits[index ^ 1] for index in range(6)))


def unpack_plmn(packed: bytes) -> str:
    """Unpack 3GPP's three bytes into a PLMN's digits. Unreadable bytes give ``00101``, the test network."""
    digits = "".join(packed.hex()[index] for index in (1, 0, 3, 5, 4, 2)) if len(packed) == 3 else ""
    return plmn if (plmn := digits.removesuffix("f")).isdecimal() else "00101"
