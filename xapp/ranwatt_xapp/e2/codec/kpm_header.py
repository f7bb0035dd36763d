"""The time in the header of an E2SM-KPM indication, which each family of E2 agents writes differently."""

import contextlib
from typing import Final

from ranwatt_xapp.e2.codec import WireError
from ranwatt_xapp.e2.codec.aper import Reader

NTP_TO_UNIX_S: Final = 2_208_988_800

_TEXT_SIZES: Final = (15, 400, 8, 32)
"""The longest texts that may follow the time: file format, sender's name, sender's type and vendor."""


def decode_time(data: bytes, received_unix_s: float) -> float:
    """Return the time in a KPM indication's header, in Unix seconds. srsRAN gives its time of sending.

    The standard has NTP's format: 4 bytes of seconds, and from KPM version 3 another 4 of fraction. FlexRIC's
    agents and OAI write Unix time instead. Of the possible readings, the nearest to the reception is taken.
    """
    stamp = _read_stamp(data, 8, exact=True) or _read_stamp(data, 4, exact=False)
    first = int.from_bytes(stamp[:4])
    # NTP's seconds wrap around in 2036.
    ntp_s = first + (first < 1 << 31) * 2**32 + int.from_bytes(stamp[4:]) / 2**32 - NTP_TO_UNIX_S
    if len(stamp) == 8:
        readings = [ntp_s, int.from_bytes(stamp[4:] + stamp[:4]) / 1e6]  # Microseconds, the low word first.
    else:
        count = int.from_bytes(
            stamp, "little"
        )  # OAI's seconds, or the low 32 bits of FlexRIC's microseconds.
        wraps = round((received_unix_s * 1e6 - count) / 2**32)
        readings = [ntp_s, count, (count + wraps * 2**32) / 1e6]
    return min(readings, key=lambda unix_s: abs(unix_s - received_unix_s))


def _read_stamp(data: bytes, size: int, *, exact: bool) -> bytes:
    """Return a header's time stamp of ``size`` bytes. With ``exact``, it is empty unless the rest fits."""
    reader = Reader(data, "KPM header")
    reader.expect("000")
    sizes = [most for most in _TEXT_SIZES if reader.bits(1)]
    if not exact:
        return reader.raw(size)
    with contextlib.suppress(WireError):
        stamp = reader.raw(size)
        for most in sizes:
            reader.expect("0")
            reader.raw(reader.bounded(0, most))
        reader.end()
        return stamp
    return b""
