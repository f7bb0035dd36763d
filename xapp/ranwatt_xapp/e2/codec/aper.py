"""The few building blocks of aligned PER (ITU-T X.691) that the E2 messages need."""

import math
from typing import Final, Self

from ranwatt_xapp.e2.codec import WireError

_FRAGMENT_BYTES: Final = 16_384
"""PER sends a longer byte string in fragments of one to four times this size, and then the rest."""
_SPECIAL_REALS: Final = {b"\x40": math.inf, b"\x41": -math.inf, b"\x42": math.nan, b"\x43": -0.0}
_MAX_NUMBER_BYTES: Final = 16


class Writer:
    """Builds an aligned-PER message. Each method appends one field, and returns the writer for chaining."""

    def __init__(self) -> None:
        self._value = self._count = 0

    def __bytes__(self) -> bytes:
        return self.align()._value.to_bytes(self._count // 8)

    def bits(self, value: int, count: int) -> Self:
        if not 0 <= value < 1 << count:
            raise WireError(f"{value} does not fit in {count} bits")
        self._value = self._value << count | value
        self._count += count
        return self

    def flags(self, pattern: str) -> Self:
        """Append extension, presence and choice bits, written out as in ``"0100"``."""
        return self.bits(int(pattern, 2), len(pattern))

    def align(self) -> Self:
        return self.bits(0, -self._count % 8)

    def raw(self, data: bytes) -> Self:
        return self.align().bits(int.from_bytes(data), 8 * len(data))

    def u16(self, value: int) -> Self:
        return self.align().bits(value, 16)

    def u32(self, value: int) -> Self:
        size = max(-(-value.bit_length() // 8), 1)
        return self.bits(size - 1, 2).align().bits(value, 8 * size)

    def length(self, count: int) -> Self:
        return self.align().bits(count, 8) if count < 128 else self.align().flags("10").bits(count, 14)

    def octets(self, data: bytes) -> Self:
        while units := min(len(data) // _FRAGMENT_BYTES, 4):
            self.raw(bytes([0xC0 | units]) + data[: units * _FRAGMENT_BYTES])
            data = data[units * _FRAGMENT_BYTES :]
        return self.length(len(data)).raw(data)

    def integer(self, value: int) -> Self:
        return self.octets(value.to_bytes(max(value, ~value).bit_length() // 8 + 1, signed=True))

    def name(self, text: str) -> Self:
        """Append a string of 1 to 150 characters."""
        return self.flags("0").bits(len(text) - 1, 8).raw(text.encode("ascii"))

    def oid(self, text: str) -> Self:
        """Append a service model's OID, which is a string of 1 to 1000 characters."""
        return self.flags("0").u16(len(text) - 1).raw(text.encode("ascii"))


class Reader:
    """Reads an aligned-PER message field by field. ``what`` names the message in errors."""

    def __init__(self, data: bytes, what: str) -> None:
        self._data, self._what, self._at = data, what, 0

    def error(self, problem: str) -> WireError:
        return WireError(f"{self._what}, byte {self._at // 8}: {problem}")

    def bits(self, count: int) -> int:
        start, end = self._at, self._at + count
        if end > 8 * len(self._data):
            raise self.error("cut short")
        self._at = end
        return int.from_bytes(self._data[start // 8 : -(-end // 8)]) >> (-end % 8) & ((1 << count) - 1)

    def expect(self, pattern: str, otherwise: str = "an extension") -> None:
        """Read flag bits that must equal ``pattern``, or else report ``otherwise`` as unsupported."""
        if self.bits(len(pattern)) != int(pattern, 2):
            raise self.error(f"{otherwise} is not supported")

    def align(self) -> Self:
        self._at += -self._at % 8
        return self

    def raw(self, size: int) -> bytes:
        start = self.align()._at // 8
        if start + size > len(self._data):
            raise self.error("cut short")
        self._at += 8 * size
        return self._data[start : start + size]

    def skip(self, expected: bytes) -> bool:
        """Read past ``expected`` if those bytes come next, and return whether they did."""
        if found := self._data.startswith(expected, self.align()._at // 8):
            self._at += 8 * len(expected)
        return found

    def copy(self) -> Writer:
        """Return a writer that holds all the bits which have been read so far."""
        return Writer().bits(int.from_bytes(self._data) >> (8 * len(self._data) - self._at), self._at)

    def bounded(self, low: int, high: int) -> int:
        """Read a whole number from ``low`` to ``high``, whose width depends on that range."""
        width = (high - low).bit_length()
        if high - low < 255:
            offset = self.bits(width)
        else:
            size = -(-width // 8)
            offset = int.from_bytes(self.raw(size if size <= 2 else self.bounded(1, size)))
        if offset > high - low:
            raise self.error(f"a number is above {high}")
        return low + offset

    def small(self) -> int:
        """Read the index or the count of extensions."""
        self.expect("0", "an extension above the 64th")
        return self.bits(6)

    def skip_extensions(self) -> None:
        """Read past the members that a later version has added to the end of a SEQUENCE."""
        for _ in range(self.bits(self.small() + 1).bit_count()):
            self.octets()

    def u16(self) -> int:
        return self.align().bits(16)

    def u32(self) -> int:
        return int.from_bytes(self.raw(self.bits(2) + 1))

    def length(self) -> int:
        if not self.align().bits(1):
            return self.bits(7)
        self.expect("0", f"a count of {_FRAGMENT_BYTES} or more")
        return self.bits(14)

    def octets(self) -> bytes:
        data = b""
        while (first := self.raw(1)[0]) >= 0xC0:
            if not 1 <= first - 0xC0 <= 4:
                raise self.error("a fragment has an impossible size")
            data += self.raw((first - 0xC0) * _FRAGMENT_BYTES)
        return data + self.raw(first if first < 0x80 else (first - 0x80) << 8 | self.raw(1)[0])

    def integer(self) -> int:
        """Read an INTEGER without bounds. An empty value is 0, since srsRAN writes 0 in that way."""
        return int.from_bytes(self._number(), signed=True)

    def real(self) -> float:
        """Read ±m·2^(e + f), where the first byte is ``1s00ffxx`` and the exponent e has xx + 1 bytes."""
        data = self._number()
        if not data:
            return 0.0
        if data in _SPECIAL_REALS:
            return _SPECIAL_REALS[data]
        first, split = data[0], 2 + (data[0] & 3)
        if first & 0xB0 != 0x80 or first & 3 == 3 or len(data) <= split:
            raise self.error("a REAL that is not in base 2 is not supported")
        exponent = int.from_bytes(data[1:split], signed=True) + (first >> 2 & 3)
        try:
            return math.ldexp(int.from_bytes(data[split:]) * (-1 if first & 0x40 else 1), exponent)
        except OverflowError:
            raise self.error("a REAL is too large") from None

    def name(self) -> str:
        """Read a string of 1 to 150 characters."""
        self.expect("0", "a name of over 150 characters")
        return self.raw(self.bits(8) + 1).decode("ascii", "replace")

    def oid(self) -> str:
        """Read a service model's OID, which is a string of 1 to 1000 characters."""
        self.expect("0", "an OID of over 1000 characters")
        return self.raw(self.u16() + 1).decode("ascii", "replace")

    def end(self) -> None:
        if self.align()._at != 8 * len(self._data):
            raise self.error("bytes are left over")

    def _number(self) -> bytes:
        if len(data := self.octets()) > _MAX_NUMBER_BYTES:
            raise self.error("a number is too long")
        return data
