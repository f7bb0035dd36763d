"""The GW Instek GPM-8213 wall meter, over USB, RS-232 or LAN."""

import contextlib
from typing import Final

import serial

from ranwatt_agent.node.meters.sampled import InstrumentReading
from ranwatt_common.errors import RanwattError

_MAX_REPLY_BYTES: Final = 1024


class Gpm8213:
    """Reads the active power from a GW Instek GPM-8213 wall meter. It reconnects after an error.

    :param port: a serial device, or ``socket://HOST:PORT``.
    """

    def __init__(self, port: str, baud: int = 9600, timeout_s: float = 2.0) -> None:
        self._port, self._baud, self._timeout_s = port, baud, timeout_s
        self._line: serial.Serial | None = None
        self._items: list[str] = []

    def sample(self) -> InstrumentReading:
        try:
            line = self._line or self._connect()
            values = _ask(line, ":NUMERIC:NORMAL:VALUE?").split(",")
            if len(values) != len(self._items):
                raise ValueError(f"{len(values)} values came for {len(self._items)} items")
            return InstrumentReading([float(value) for value in values][self._items.index("P")])
        except (OSError, ValueError) as error:
            self._disconnect()  # A late reply would otherwise be taken for the next one.
            raise RanwattError(f"GPM-8213 at {self._port}: {error}") from None

    def close(self) -> None:
        if self._line is not None:
            with contextlib.suppress(OSError):
                self._line.write(b":COMM:REM 0\r\n")  # Unlocks the meter's front panel.
        self._disconnect()

    def _connect(self) -> serial.Serial:
        line = self._line = serial.serial_for_url(
            self._port, self._baud, timeout=self._timeout_s, write_timeout=self._timeout_s, exclusive=True
        )
        line.reset_input_buffer()
        if "GPM-82" not in (identity := _ask(line, "*IDN?")).upper():
            raise ValueError(f"the device is not a GPM-8213, but {identity[:60]!r}")
        self._items = _items(line)
        if "P" not in self._items:  # The meter's output list is changed only if it lacks the power.
            line.write(b":NUMERIC:NORMAL:ITEM1 P\r\n")
            self._items = _items(line)
        if "P" not in self._items:
            raise ValueError("the meter does not report active power (P)")
        return line

    def _disconnect(self) -> None:
        if self._line is not None:
            self._line.close()
            self._line = None


def _items(line: serial.Serial) -> list[str]:
    return [name.strip().upper() for name in _ask(line, ":NUMERIC:NORMAL:HEADER?").split(",")]


def _ask(line: serial.Serial, query: str) -> str:
    line.write(f"{query}\r\n".encode())
    reply = line.read_until(b"\n", _MAX_REPLY_BYTES)
    if not reply.endswith(b"\n"):
        raise TimeoutError(f"no reply to {query}: is this interface selected on the front panel?")
    return reply.decode("ascii", "replace").strip()
