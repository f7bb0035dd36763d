"""E2SM-KPM, versions 2 and 3: periodic reports of a whole node (style 1) and of all its UEs (style 4)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

from ranwatt_xapp.e2.codec.aper import Reader, Writer
from ranwatt_xapp.e2.codec.identities import PLMN, S_NSSAI, Slice, read_ue_id
from ranwatt_xapp.e2.codec.schema import Optional, choice, enumerated, integer, sequence, sequence_of

NODE_STYLE: Final = 1
UE_STYLE: Final = 4
EVERY_UE: Final = bytes.fromhex("38000100200203e8")
"""A style 4 condition that every UE meets: the uplink's RSRP is below 1000. It crashes FlexRIC and OAI."""

Column: TypeAlias = str | int | None
"""What a column of values measures: a name, a name's number, or ``None`` for a labelled measurement."""

_NO_LABEL: Final = bytes.fromhex("01200000")
_TRUE: Final = enumerated(1)
_INDEX: Final = integer(1, 65535, extensible=True)
_QCI, _PRIORITY = integer(0, 255), integer(1, 15, extensible=True)
_LABEL_MEMBERS: Final = (
    *(_TRUE, PLMN, S_NSSAI, integer(0, 255, extensible=True), integer(0, 63, extensible=True)),
    *(_QCI, _QCI, _QCI, _PRIORITY, _PRIORITY, _INDEX, _INDEX, _TRUE, _INDEX, _INDEX, _INDEX),
    *(_TRUE, enumerated(2), _TRUE, _TRUE, _TRUE),
)
_LABEL: Final = sequence(*map(Optional, _LABEL_MEMBERS))
"""A label narrows a measurement to a slice, a QoS class or a bin. Its first member says "no label"."""
_TEST_VALUE: Final = choice(
    *(Reader.integer, Reader.integer, lambda reader: reader.bits(1)),
    *(lambda reader: reader.bits(reader.length()), Reader.octets, Reader.octets),
)
_TEST: Final = sequence(choice(*6 * [_TRUE]), Optional(enumerated(5)), Optional(_TEST_VALUE))
UE_CONDITIONS: Final = sequence_of(sequence(_TEST), 32768)
"""Decodes the conditions by which a style 4 subscription chooses its UEs."""
_NUMBER: Final = integer(1, 65536, extensible=True)
_MEASUREMENT: Final = choice(Reader.name, _NUMBER)
_CONDITIONAL_MEASUREMENT: Final = sequence(
    _MEASUREMENT,
    sequence_of(sequence(choice(_LABEL, _TEST), Optional(_TRUE)), 32768),
    Optional(sequence_of(sequence(read_ue_id), 65535)),
)
_OFFERED: Final = sequence_of(sequence(Reader.name, Optional(_NUMBER)), 65535)


@dataclass(frozen=True, slots=True)
class MeasurementTable:
    """The KPM measurements of one node or one UE: a row of values for each granularity period."""

    rows: tuple[tuple[float | None, ...], ...]
    names: tuple[Column, ...] | None = None
    """What each column measures, or ``None`` if the columns are in the order of the subscription."""
    granularity_ms: int | None = None

    def latest(
        self, subscribed: Sequence[str], by_number: Mapping[int, str] | None = None
    ) -> dict[str, float | None] | None:
        """Return by name the last row that has a value in every column, or ``None`` if no row has.

        :param by_number: the names of the measurements that the node identifies by number.
        """
        columns = self.names or subscribed
        names = [(by_number or {}).get(each) if isinstance(each, int) else each for each in columns]
        for row in reversed(self.rows):
            if len(row) == len(names):
                return {name: value for name, value in zip(names, row, strict=True) if name}
        return None


def encode_trigger(period_ms: int) -> bytes:
    return bytes(Writer().flags("000").u32(period_ms - 1))


def in_slice(member: Slice) -> bytes:
    """Return the style 4 condition that a UE's S-NSSAI equals this slice's, which FlexRIC and OAI need."""
    snssai = bytes([member.sst]) + (b"" if member.sd is None else member.sd.to_bytes(3))
    return bytes(Writer().raw(bytes.fromhex("3840010004")).octets(snssai))


def encode_action(style: int, names: Sequence[str], period_ms: int, condition: bytes = EVERY_UE) -> bytes:
    """Ask for one row of ``names`` in each period: of the node, or of each UE that meets ``condition``."""
    wanted = write_names(Writer().flags("00"), names).u32(period_ms - 1)
    action = Writer().flags("0").integer(style)
    if style == NODE_STYLE:
        return bytes(action.raw(bytes(wanted)))
    return bytes(action.flags("10000000").octets(bytes(3) + condition + bytes(wanted)))


def write_names(writer: Writer, names: Sequence[str]) -> Writer:
    writer.u16(len(names) - 1)
    for name in names:
        writer.flags("000").name(name).raw(_NO_LABEL)
    return writer


def read_columns(reader: Reader) -> tuple[Column, ...]:
    """Read a list of measurements. Each has one column for each of its labels."""
    columns: list[Column] = []
    for _ in range(reader.u16() + 1):
        extended, column = reader.bits(1), _column(_MEASUREMENT(reader))
        if reader.skip(_NO_LABEL):
            columns.append(column)
        else:
            labels = [sequence(_LABEL)(reader)[0] for _ in range(reader.length())]
            columns += [column if label[0] is not None else None for label in labels]
        if extended:
            reader.skip_extensions()
    return tuple(columns)


def decode_message(data: bytes) -> MeasurementTable | dict[int, MeasurementTable]:
    """Return a node's measurements (formats 1 and 2), or those of each UE (format 3).

    A UE's key is the F1AP id by which E2SM-RC can address it. A UE without such an id gets a negative key.
    """
    reader = Reader(data, "KPM message")
    reader.expect("0")
    decoded: MeasurementTable | dict[int, MeasurementTable]
    if reader.bits(1):
        reader.expect("0000000", "a format above 3")
        reader = Reader(reader.octets(), "KPM message of UEs")
        reader.expect("0")
        decoded = {}
        for position in range(reader.u16() + 1):
            reader.expect("0")
            ue = read_ue_id(reader)
            decoded[-1 - position if ue is None or ue in decoded else ue] = _read_table(reader)
    else:
        decoded = _read_conditional_table(reader) if reader.bits(1) else _read_table(reader)
    reader.end()
    return decoded


def decode_function(data: bytes) -> dict[int, dict[str, int | None]]:
    """Return, by report style, the measurements that a KPM function offers, each with its number if any."""
    reader = Reader(data, "KPM function definition")
    _extended, has_triggers, has_reports = (reader.bits(1) for _ in range(3))
    reader.expect("0")
    has_instance = reader.bits(1)
    reader.name()
    reader.oid()
    reader.name()
    if has_instance:
        reader.integer()
    for _ in range(reader.bits(6) + 1 if has_triggers else 0):
        _style(reader)
    offered = {}
    for _ in range(reader.bits(6) + 1 if has_reports else 0):
        style = _style(reader)
        offered[style] = dict(_OFFERED(reader))
        _header_format, _message_format = reader.integer(), reader.integer()
    return offered


def _read_table(reader: Reader) -> MeasurementTable:
    reader.expect("0")
    has_names, has_granularity = reader.bits(1), reader.bits(1)
    rows = _read_rows(reader)
    names = read_columns(reader) if has_names else None
    return MeasurementTable(rows, names, reader.u32() + 1 if has_granularity else None)


def _read_conditional_table(reader: Reader) -> MeasurementTable:
    """Read format 2, whose measurements each cover the UEs that meet some conditions."""
    reader.expect("0")
    has_granularity, rows = reader.bits(1), _read_rows(reader)
    names = tuple(_column(each[0]) for each in sequence_of(_CONDITIONAL_MEASUREMENT, 65535)(reader))
    return MeasurementTable(rows, names, reader.u32() + 1 if has_granularity else None)


def _read_rows(reader: Reader) -> tuple[tuple[float | None, ...], ...]:
    rows = []
    for _ in range(reader.u16() + 1):
        reader.expect("0")
        incomplete = reader.bits(1)
        row = tuple(_value(reader) for _ in range(reader.length()))
        if incomplete:  # The node itself says that the row is not reliable.
            reader.expect("0")
        rows.append((None,) * len(row) if incomplete else row)
    return tuple(rows)


def _column(measurement: tuple[int, object]) -> Column:
    return measurement[1] if isinstance(measurement[1], str | int) else None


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
