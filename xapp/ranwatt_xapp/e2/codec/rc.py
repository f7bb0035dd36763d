"""E2SM-RC: the control "Slice-level PRB quota", with which srsRAN caps the grants of one UE."""

from typing import Final, TypeAlias

from ranwatt_xapp.e2.codec.aper import Writer
from ranwatt_xapp.e2.codec.identities import DU_UE_ID, Slice, pack_plmn

STYLE: Final = 2
ACTION: Final = 6
DEDICATED_PERCENT: Final = 100
"""The dedicated PRB ratio in every control. srsRAN requires one (above 0 for CCC), and then ignores it."""

Parameter: TypeAlias = "int | bytes | dict[int, Parameter] | list[dict[int, Parameter]]"
"""An RC parameter's value: a single element, a structure of parameters by id, or a list of structures."""

_NO_SD: Final = 0xFFFFFF


def encode_quota(ue: int, member: Slice, max_percent: int, min_percent: int = 0) -> tuple[bytes, bytes]:
    """Return the header and message that cap each grant of the UE with the F1AP id ``ue``.

    :param member: the slice that the message must name. srsRAN changes nothing about that slice.
    :param min_percent: the smallest grant for the UE, as a percentage of the cell's PRBs.
    """
    header = Writer().flags("0000" + DU_UE_ID).u32(ue).integer(STYLE).flags("0").u16(ACTION - 1)
    sd = _NO_SD if member.sd is None else member.sd
    snssai: Parameter = {9: bytes([member.sst]), 10: sd.to_bytes(3)}
    members: Parameter = [{6: {7: pack_plmn(member.plmn), 8: snssai}}]
    group: Parameter = {3: {5: members}, 11: min_percent, 12: max_percent, 13: DEDICATED_PERCENT}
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
