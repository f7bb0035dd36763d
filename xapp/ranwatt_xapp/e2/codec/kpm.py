"""E2SM-KPM, versions 2 and 3: periodic reports of a whole node (style 1) and of all its UEs (style 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.identities import DU_UE_ID

NODE_STYLE: Final = 1
UE_STYLE: Final = 4
NTP_TO_UNIX_S: Final = 2_208_988_800
EVERY_UE: Final = bytes.fromhex("00000038000100200203e8")
"""A style 4 matching condition that every UE meets: the uplink's RSRP is less than 1000."""

_NO_LABEL: Final = bytes.fromhex("01200000")


@dataclass(frozen=True, slots=True)
class MeasurementTable:
    """The KPM measurements of one node or one UE: a row of values for each granularity period."""

    rows: tuple[tuple[float | None, ...], ...]
    names: tuple[str, ...] | None = None
    """The name of each column, or ``None`` if the columns are in the order of the subscription."""
    granularity_ms: int | None = None

    def latest(self, subscribed: Sequence[str]) -> dict[str, float | None] | None:
        """Return the last row that has a value for every name. Shorter rows cannot be matched to names."""
        names = self.names or subscribed
        whole = [row for row in self.rows if len(row) == len(names)]
        return dict(zip(names, whole[-1], strict=True)) if whole else None


def encode_trigger(period_ms: int) -> bytes:
    return bytes(Writer().flags("000").u32(period_ms - 1))


def encode_action(style: int, names: Sequence[str], period_ms: int) -> bytes:
    """Ask for one row of ``names`` in each period, in :data:`NODE_STYLE` or :data:`UE_STYLE`."""
    wanted = write_names(Writer().flags("00"), names).u32(period_ms - 1)
    action = Writer().flags("0").integer(style)
    if style == NODE_STYLE:
        return bytes(action.raw(bytes(wanted)))
    return bytes(action.flags("10000000").octets(EVERY_UE + bytes(wanted)))


def write_names(writer: Writer, names: Sequence[str]) -> Writer:
    writer.u16(len(names) - 1)
    for name in names:
        writer.flags("000").name(name).raw(_NO_LABEL)
    return writer


def read_names(reader: Reader) -> tuple[str, ...]:
    names = []
    for _ in range(reader.u16() + 1):
        reader.expect("000", "a measurement without a name")
        names.append(reader.name())
        if reader.raw(len(_NO_LABEL)) != _NO_LABEL:
            raise reader.error("a labelled measurement is not supported")
    return tuple(names)


def decode_header(data: bytes) -> float:
    """Return the start of collection, in Unix seconds.

    srsRAN has started the next collection when it packs the header, so its time is that of sending.
    The time has 4 bytes of NTP seconds, and from version 3 another 4 of fraction. If the sender's names
    follow, the two cannot be told apart, and the fraction is left out.
    """
    reader = Reader(data, "KPM header")
    reader.expect("000")
    named = reader.bits(4)
    seconds: float = int.from_bytes(reader.raw(4))
    if seconds < 1 << 31:  # NTP's count wraps in 2036.
        seconds += 1 << 32
    if not named and len(data) > 5:
        seconds += reader.bits(32) / (1 << 32)
        reader.end()
    return seconds - NTP_TO_UNIX_S


def decode_message(data: bytes) -> MeasurementTable | dict[int, MeasurementTable]:
    """Return a node's measurements (format 1), or those of each UE by its F1AP id (format 3)."""
    reader = Reader(data, "KPM message")
    reader.expect("0")
    decoded: MeasurementTable | dict[int, MeasurementTable]
    if reader.bits(1):
        reader.expect("0000000", "a format above 3")
        reader = Reader(reader.octets(), "KPM message of UEs")
        reader.expect("0")
        decoded = {}
        for _ in range(reader.u16() + 1):
            reader.expect("0" + DU_UE_ID, "a UE id other than a DU's")
            ue = reader.u32()
            decoded[ue] = _measurements(reader)
    else:
        reader.expect("0", "format 2")
        decoded = _measurements(reader)
    reader.end()
    return decoded


def decode_function(data: bytes) -> dict[int, frozenset[str]]:
    """Return the measurements that a RAN function definition offers, by report style."""
    reader = Reader(data, "KPM function definition")
    _extended, has_triggers, has_reports = (reader.bits(1) for _ in range(3))
    reader.expect("0")
    has_instance = reader.bits(1)
    reader.name()
    reader.expect("0")
    reader.raw(reader.u16() + 1)  # The OID.
    reader.name()
    if has_instance:
        reader.integer()
    for _ in range(reader.bits(6) + 1 if has_triggers else 0):
        _style(reader)
    offered = {}
    for _ in range(reader.bits(6) + 1 if has_reports else 0):
        style = _style(reader)
        offered[style] = frozenset(_offered_name(reader) for _ in range(reader.u16() + 1))
        _header_format, _message_format = reader.integer(), reader.integer()
    return offered


def _measurements(reader: Reader) -> MeasurementTable:
    reader.expect("0")
    has_names, has_granularity = reader.bits(1), reader.bits(1)
    rows = []
    for _ in range(reader.u16() + 1):
        reader.expect("0")
        incomplete = reader.bits(1)
        row = tuple(_value(reader) for _ in range(reader.length()))
        if incomplete:  # The node itself says that the row is not reliable.
            reader.expect("0")
        rows.append((None,) * len(row) if incomplete else row)
    names = read_names(reader) if has_names else None
    return MeasurementTable(tuple(rows), names, reader.u32() + 1 if has_granularity else None)


def _value(reader: Reader) -> float | None:
    match reader.bits(3):
        case 0:
            return reader.u32()
        case 1:
            return reader.real()
        case 2:
            return None
    raise reader.error("a value other than an integer, a real or none is not supported")


def _style(reader: Reader) -> int:
    reader.expect("0")
    style, _name, _format = reader.integer(), reader.name(), reader.integer()
    return style


def _offered_name(reader: Reader) -> str:
    reader.expect("0", "a measurement with bins")
    has_id, name = reader.bits(1), reader.name()
    if has_id:
        reader.expect("0")
        reader.u16()
    return name
