"""The gNB's side of the E2 service models: it encodes KPM reports, and decodes subscriptions and controls."""

import json
from collections.abc import Mapping, Sequence
from typing import Final

from ranwatt_xapp.e2.codec import WireError, kpm, rc
from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.identities import DU_UE_ID
from ranwatt_xapp.e2.codec.kpm_header import NTP_TO_UNIX_S
from ranwatt_xapp.e2.codec.rc import Parameter

KPM_OID: Final = "1.3.6.1.4.1.53148.1.2.2.2"
RC_OID: Final = "1.3.6.1.4.1.53148.1.1.2.3"
CCC_OID: Final = "1.3.6.1.4.1.53148.1.6.2.4"

_MAX_DEPTH: Final = 8


def encode_function(offered: Mapping[int, Sequence[str]]) -> bytes:
    """Encode a KPM function definition that offers these measurement names in each report style."""
    writer = Writer().flags("01100").name("ORAN-E2SM-KPM").oid(KPM_OID).name("KPM Monitor")
    writer.bits(0, 6).flags("0").integer(1).name("Periodic Report").integer(1)
    writer.bits(len(offered) - 1, 6)
    for style, names in offered.items():
        writer.flags("0").integer(style).name(f"Style {style}").integer(style).u16(len(names) - 1)
        for name in names:
            writer.flags("00").name(name)
        writer.integer(1).integer(1 if style == kpm.NODE_STYLE else 3)
    return bytes(writer)


def encode_rc_function() -> bytes:
    """Encode an RC function definition whose only action is the PRB quota, with its three ratios."""
    writer = Writer().flags("000010" + "00").name("ORAN-E2SM-RC").oid(RC_OID).name("RAN Control")
    writer.flags("0").bits(0, 6).flags("0100").integer(rc.STYLE).name("Radio Resource Allocation Control")
    writer.u16(0).flags("01" + "0").u16(rc.ACTION - 1).name("Slice-level PRB quota").u16(2)
    for number, ratio in enumerate(("Min", "Max", "Dedicated"), start=11):
        writer.flags("00").u32(number - 1).name(f"{ratio} PRB Policy Ratio")
    return bytes(writer.integer(1).integer(1).integer(1))  # The formats of header, message and outcome.


def encode_header(start_unix_s: float, version: int = 3) -> bytes:
    """Write an indication's header: an NTP timestamp, which has a fraction only from KPM version 3."""
    stamp = (round((start_unix_s + NTP_TO_UNIX_S) * (1 << 32)) % (1 << 64)).to_bytes(8)
    return b"\0" + stamp[: 8 if version >= 3 else 4]


def encode_message(measured: kpm.MeasurementTable | Mapping[int, kpm.MeasurementTable]) -> bytes:
    """Encode a KPM indication message for a node, or for UEs by id. A ``float`` is sent as a REAL."""
    if isinstance(measured, kpm.MeasurementTable):
        return bytes(_write_measurements(Writer().flags("000"), measured))
    ues = Writer().flags("0").u16(len(measured) - 1)
    for ue, own in measured.items():
        _write_measurements(ues.flags("0" + DU_UE_ID).u32(ue), own)
    return bytes(Writer().flags("010000000").octets(bytes(ues)))


def decode_subscription(trigger: bytes, action: bytes) -> tuple[int, int, tuple[str, ...]]:
    """Decode a KPM subscription into its period in ms, its report style and its measurement names."""
    reader = Reader(trigger, "KPM trigger")
    reader.expect("000")
    period_ms = reader.u32() + 1
    reader = Reader(action, "KPM action")
    reader.expect("0")
    style = reader.integer()
    if style == kpm.UE_STYLE:
        reader.expect("10000000", "another format")
        reader = Reader(reader.octets(), "KPM action for UEs")
        reader.expect("0")
        kpm.UE_CONDITIONS(reader)  # As in srsRAN, every UE is reported, whatever the conditions.
    elif style != kpm.NODE_STYLE:
        raise reader.error(f"style {style} is not supported")
    else:
        reader.expect("000", "another format")
    reader.bits(2)  # A cell filter or an extension would follow the names. The gNB has one cell.
    columns = kpm.read_columns(reader)
    names = tuple(column for column in columns if isinstance(column, str))
    if len(names) < len(columns):
        raise reader.error("a measurement with a label or a number is not supported")
    return period_ms, style, names


def decode_rc(header: bytes, message: bytes) -> tuple[int, int]:
    """Decode an E2SM-RC control into a UE's id and the percentage of the PRBs that the UE may use."""
    reader = Reader(header, "RC header")
    reader.expect("0000" + DU_UE_ID, "a UE id other than a DU's")
    ue, style, _, action = reader.u32(), reader.integer(), reader.bits(1), reader.u16() + 1
    if (style, action) != (rc.STYLE, rc.ACTION):
        raise reader.error(f"style {style}, action {action} is not supported")
    reader = Reader(message, "RC message")
    reader.expect("000")
    # The policy list (1) holds one group (2), with its minimum (11), maximum (12) and dedicated (13) ratios.
    match _read_parameters(reader, reader.u16(), _MAX_DEPTH):
        case {1: [{2: {11: int(), 12: int(percent), 13: int()}}]} if 0 <= percent <= 100:
            return ue, percent
    raise reader.error("a ratio is missing, or is no percentage")


def decode_ccc(message: bytes) -> tuple[int, list[object], int, int]:
    """Decode an E2SM-CCC control into the cell's id, the slices, and their least and most PRB percentage."""
    try:
        (cell,) = json.loads(message)["controlMessageFormat"]["listOfCellsControlled"]
        (structure,) = cell["listOfConfigurationStructures"]
        policy = structure["newValuesOfAttributes"]["ranConfigurationStructure"]
        nci = int(cell["cellGlobalId"]["nRCellIdentity"], 16)
        least, most = policy["rRMPolicyMinRatio"], policy["rRMPolicyMaxRatio"]
        slices = [member["snssai"] for member in policy["rRMPolicyMemberList"]]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise WireError(f"CCC message: {error!r}") from None
    if not all(isinstance(percent, int) and 0 <= percent <= 100 for percent in (least, most)):
        raise WireError("CCC message: a ratio is no percentage")
    return nci, slices, least, most


def _write_measurements(writer: Writer, measured: kpm.MeasurementTable) -> Writer:
    writer.flags("0").bits(bool(measured.names), 1).bits(bool(measured.granularity_ms), 1)
    writer.u16(len(measured.rows) - 1)
    for row in measured.rows:
        writer.flags("00").length(len(row))
        for value in row:
            if value is None:
                writer.flags("010")
            elif isinstance(value, int):
                writer.flags("000").u32(value)
            else:
                writer.flags("001").octets(_real(value))
    if measured.names:
        kpm.write_names(writer, [str(name) for name in measured.names])
    return writer.u32(measured.granularity_ms - 1) if measured.granularity_ms else writer


def _real(value: float) -> bytes:
    """Encode a REAL m·2^e as srsRAN does: with e in one byte, and m odd and unsigned."""
    if not value:
        return b""
    numerator, denominator = abs(value).as_integer_ratio()
    twos = (numerator & -numerator).bit_length() - 1
    mantissa, exponent = numerator >> twos, twos - denominator.bit_length() + 1
    first = b"\xc0" if value < 0 else b"\x80"
    return first + exponent.to_bytes(1, signed=True) + mantissa.to_bytes(-(-mantissa.bit_length() // 8))


def _read_parameters(reader: Reader, count: int, depth: int) -> dict[int, Parameter]:
    def structure() -> dict[int, Parameter]:
        reader.expect("01")
        return _read_parameters(reader, reader.u16() + 1, depth - 1)

    if not depth:
        raise reader.error("the parameters are nested too deeply")
    parameters: dict[int, Parameter] = {}
    for _ in range(count):
        reader.expect("00")
        number = reader.u32() + 1
        match reader.bits(4):
            case 0b0010:
                reader.expect("10")
                kind = reader.bits(3)
                if kind not in (0b001, 0b100):
                    raise reader.error("a value other than an integer or bytes is not supported")
                parameters[number] = reader.integer() if kind == 0b001 else reader.octets()
            case 0b0100:
                parameters[number] = structure()
            case 0b0110:
                reader.expect("0")
                parameters[number] = [structure() for _ in range(reader.u16() + 1)]
            case _:
                raise reader.error("a key parameter is not supported")
    return parameters
