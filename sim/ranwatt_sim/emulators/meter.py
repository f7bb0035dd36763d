"""Emulates a GW Instek GPM-8213 power meter on its LAN port."""

import contextlib
import socket
import threading
from collections.abc import Callable

from ranwatt_sim.emulators.listening import listen


class WallMeter:
    """An emulated GPM-8213 for one TCP client at a time. It reports the watts that ``power_w`` returns."""

    def __init__(self, power_w: Callable[[], float], address: str) -> None:
        self._power_w = power_w
        self._listener, self.address = listen(address)
        self._client: socket.socket | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        while self._thread.is_alive():
            for end in filter(None, (self._listener, self._client)):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._thread.join(0.05)
        self._listener.close()

    def answer(self, query: str) -> str | None:
        """Return the reply to one SCPI line, or ``None`` for a line that is not a known query."""
        match query.strip().upper():
            case "*IDN?":
                return "GWInstek,GPM-8213,SIMULATED,V1.05"
            case ":NUMERIC:NORMAL:HEADER?":
                return "Urms,Irms,P"
            case ":NUMERIC:NORMAL:VALUE?" | ":NUM:NORM:VAL?":
                power_w = self._power_w()
                return f"230.00E+00,{power_w / 0.23:.2f}E-03,{power_w:.3f}E+00"
        return None

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self._client = self._listener.accept()[0]
                with client, client.makefile(errors="replace") as lines, contextlib.suppress(OSError):
                    for line in lines:
                        if reply := self.answer(line):
                            client.sendall(f"{reply}\r\n".encode())
