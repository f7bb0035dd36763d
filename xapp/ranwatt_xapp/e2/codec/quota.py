"""A cap on PRBs as the header and message of a control: for a slice by E2SM-CCC, or a UE by E2SM-RC."""

import json
from dataclasses import dataclass
from typing import Final, TypeAlias

from ranwatt_xapp.e2.codec.aper import Writer
from ranwatt_xapp.e2.codec.kpm import DU_UE_ID

RC_STYLE: Final = 2
RC_ACTION: Final = 6
CCC_STRUCTURE: Final = "O-RRMPolicyRatio"

Parameter: TypeAlias = "int | bytes | dict[int, Parameter] | list[dict[int, Parameter]]"
"""An RC parameter: an element, a structure of parameters by id, or a list of structures."""

_NO_SD: Final = 0xFFFFFF
_DEDICATED_PERCENT: Final = 100
"""srsRAN demands this ratio, by CCC above 0, and ignores it. The value is that of its own example xApps."""


@dataclass(frozen=True, slots=True)
class Slice:
    plmn: str
    """The MCC and the MNC, as 5 or 6 digits."""
    sst: int
    sd: int | None = None
    min_percent: int = 0
    max_percent: int = 100
    """Its own shares of the PRBs, as the gNB's configuration has them."""

    def __str__(self) -> str:
        return f"the slice with PLMN {self.plmn}, SST {self.sst} and SD {self.sd}"


def pack_plmn(plmn: str) -> bytes:
    """Return the digits in 3GPP's order: 001/01 is ``00f110``."""
    digits = plmn[:3] + (plmn[5:] or "f") + plmn[3:5]
    return bytes.fromhex("".join(digits[index ^ 1] for index in range(6)))


def encode_ccc(nci: int, member: Slice, old_percent: int, max_percent: int) -> tuple[bytes, bytes]:
    """Cap a slice of the cell with the 36-bit identity ``nci``. srsRAN applies it to both links.

    A control overwrites all the slice's shares, so it repeats the minimum and keeps to the maximum.
    """
    plmn = {"mcc": member.plmn[:3], "mnc": member.plmn[3:]}
    snssai = {"sst": member.sst, **({} if member.sd is None else {"sd": f"{member.sd:06X}"})}

    def values(percent: int) -> object:
        return {
            "ranConfigurationStructure": {
                "resourceType": "PRB_DL",
                "rRMPolicyMemberList": [{"plmnId": plmn, "snssai": snssai}],
                "rRMPolicyMaxRatio": min(percent, member.max_percent),
                "rRMPolicyMinRatio": member.min_percent,
                "rRMPolicyDedicatedRatio": _DEDICATED_PERCENT,
            }
        }

    structure = {
        "ranConfigurationStructureName": CCC_STRUCTURE,
        "oldValuesOfAttributes": values(old_percent),
        "newValuesOfAttributes": values(max_percent),
    }
    cell = {
        "cellGlobalId": {"plmnIdentity": plmn, "nRCellIdentity": f"{nci:09X}"},
        "listOfConfigurationStructures": [structure],
    }
    header = {"controlHeaderFormat": {"ricStyleType": 2}}
    message = {"controlMessageFormat": {"listOfCellsControlled": [cell]}}
    return json.dumps(header).encode(), json.dumps(message).encode()


def encode_rc(ue: int, member: Slice, max_percent: int, min_percent: int = 0) -> tuple[bytes, bytes]:
    """Cap each grant of the UE with the F1AP id ``ue``. srsRAN reads the slice, and leaves it alone.

    :param min_percent: the least size of a grant, which has nothing to do with the slice's minimum.
    """
    header = Writer().flags("0000" + DU_UE_ID).u32(ue).integer(RC_STYLE).flags("0").u16(RC_ACTION - 1)
    sd = _NO_SD if member.sd is None else member.sd
    snssai: Parameter = {9: bytes([member.sst]), 10: sd.to_bytes(3)}
    members: Parameter = [{6: {7: pack_plmn(member.plmn), 8: snssai}}]
    group: Parameter = {3: {5: members}, 11: min_percent, 12: max_percent, 13: _DEDICATED_PERCENT}
    message = Writer().flags("000").u16(1)
    _write_parameter(message, 1, [{2: group}])
    return bytes(header), bytes(message)


def _write_parameter(writer: Writer, number: int, value: Parameter) -> None:
    writer.flags("00").u32(number - 1)
    if isinstance(value, int):
        writer.flags("001010001").integer(value)
    elif isinstance(value, bytes):
        writer.flags("001010100").octets(value)
    elif isinstance(value, dict):
        _write_structure(writer.flags("0100"), value)
    else:
        writer.flags("01100").u16(len(value) - 1)
        for structure in value:
            _write_structure(writer, structure)


def _write_structure(writer: Writer, structure: dict[int, Parameter]) -> None:
    writer.flags("01").u16(len(structure) - 1)
    for number, value in structure.items():
        _write_parameter(writer, number, value)
