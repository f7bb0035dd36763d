"""3GPP's identities of a network, a slice, a base station and a UE, as E2's messages carry them."""

from dataclasses import dataclass
from typing import Final

from ranwatt_xapp.e2.codec.aper import Reader
from ranwatt_xapp.e2.codec.schema import Optional, bit_string, choice, integer, sequence, sequence_of

DU_UE_ID: Final = "000100"
"""The PER bits that open a UE id in a DU's form, which holds only the UE's gNB-CU-UE-F1AP-ID."""

PLMN: Final = bit_string(24)
S_NSSAI: Final = sequence(bit_string(8), Optional(bit_string(24)))
GLOBAL_GNB_ID: Final = sequence(PLMN, choice(bit_string(22, 32)))
GLOBAL_ENB_ID: Final = sequence(PLMN, choice(bit_string(20), bit_string(28)))
GLOBAL_NG_ENB_ID: Final = sequence(PLMN, choice(bit_string(20), bit_string(18), bit_string(21)))

_ID: Final = integer(0, 2**32 - 1)
_AMF_UE: Final = integer(0, 2**40 - 1), sequence(PLMN, bit_string(8), bit_string(10), bit_string(6))
_MME_UE: Final = _ID, sequence(PLMN, bit_string(16), bit_string(8))
_RAN_UE: Final = Optional(bit_string(64))
_F1AP_IDS: Final = Optional(sequence_of(sequence(_ID), 4))
_E1AP_IDS: Final = Optional(sequence_of(sequence(_ID), 65535))
_X2AP_ID: Final = integer(0, 4095)
_X2AP_EXTENSION: Final = Optional(integer(0, 4095, extensible=True))
_UE_ID: Final = choice(
    sequence(*_AMF_UE, _F1AP_IDS, _E1AP_IDS, _RAN_UE, Optional(_ID), Optional(GLOBAL_GNB_ID)),  # gNB
    sequence(_ID, _RAN_UE),  # gNB-DU
    sequence(_ID, _RAN_UE),  # gNB-CU-UP
    sequence(*_AMF_UE, Optional(_ID), Optional(_ID), Optional(GLOBAL_NG_ENB_ID)),  # ng-eNB
    sequence(_ID),  # ng-eNB-DU
    sequence(_X2AP_ID, _X2AP_EXTENSION, GLOBAL_ENB_ID, Optional(_ID), _E1AP_IDS, _RAN_UE),  # en-gNB
    sequence(*_MME_UE, Optional(_X2AP_ID), _X2AP_EXTENSION, Optional(GLOBAL_ENB_ID)),  # eNB
)
_DU_FORM: Final = 1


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


def read_ue_id(reader: Reader) -> int | None:
    """Read a UE's id in any of its seven forms. Return the F1AP id of a DU's form, or else ``None``."""
    form, members = _UE_ID(reader)
    return int(members[0]) if form == _DU_FORM else None


def pack_plmn(plmn: str) -> bytes:
    """Pack a PLMN's digits into 3GPP's three bytes: ``00101`` becomes ``00f110``."""
    digits = plmn[:3] + (plmn[5:] or "f") + plmn[3:5]
    return bytes.fromhex("".join(digits[index ^ 1] for index in range(6)))


def unpack_plmn(packed: bytes) -> str:
    """Unpack 3GPP's three bytes into a PLMN's digits. Unreadable bytes give ``00101``, the test network."""
    digits = "".join(packed.hex()[index] for index in (1, 0, 3, 5, 4, 2)) if len(packed) == 3 else ""
    return plmn if (plmn := digits.removesuffix("f")).isdecimal() else "00101"
