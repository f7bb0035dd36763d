"""Decoders for ASN.1's composite types in aligned PER, built by combining the decoders of their parts.

They describe the structures that ranwatt mostly needs to read past, such as the many forms of a UE's id.
Every SEQUENCE, CHOICE and ENUMERATED type here is extensible, as those of O-RAN's modules are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ranwatt_xapp.e2.codec.aper import Reader

Decoder: TypeAlias = Callable[[Reader], Any]


class Optional(NamedTuple):
    """Marks a member of a SEQUENCE as OPTIONAL."""

    decoder: Decoder


def integer(low: int, high: int, *, extensible: bool = False) -> Decoder:
    """Return the decoder of INTEGER (low..high)."""
    return lambda reader: reader.integer() if extensible and reader.bits(1) else reader.bounded(low, high)


def enumerated(count: int) -> Decoder:
    """Return the decoder of an ENUMERATED type with ``count`` original values. It gives a value's index."""
    return lambda reader: count + reader.small() if reader.bits(1) else reader.bounded(0, count - 1)


def bit_string(size: int, max_size: int | None = None) -> Decoder:
    """Return the decoder of a BIT STRING or OCTET STRING of bounded size in bits. It gives binary digits."""

    def decode(reader: Reader) -> str:
        count = reader.bounded(size, max_size or size)
        return f"{(reader.align() if count > 16 else reader).bits(count):0{count}b}"

    return decode


def sequence(*members: Decoder | Optional) -> Decoder:
    """Return the decoder of a SEQUENCE. It gives a list, with ``None`` for each absent member."""

    def decode(reader: Reader) -> list[Any]:
        extended = reader.bits(1)
        present = [
            (member.decoder if reader.bits(1) else None) if isinstance(member, Optional) else member
            for member in members
        ]
        values = [decoder(reader) if decoder else None for decoder in present]
        if extended:
            reader.skip_extensions()
        return values

    return decode


def sequence_of(item: Decoder, max_count: int) -> Decoder:
    """Return the decoder of a SEQUENCE (SIZE(1..max_count)) OF ``item``."""
    return lambda reader: [item(reader) for _ in range(reader.bounded(1, max_count))]


def choice(*alternatives: Decoder) -> Decoder:
    """Return the decoder of a CHOICE. It gives the index and the value, which is bytes for an extension."""

    def decode(reader: Reader) -> tuple[int, Any]:
        if reader.bits(1):
            return len(alternatives) + reader.small(), reader.octets()
        index = reader.bounded(0, len(alternatives) - 1)
        return index, alternatives[index](reader)

    return decode
