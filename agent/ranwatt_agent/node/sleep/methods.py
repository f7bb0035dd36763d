"""The four ways in which a real cell can sleep: ``stop``, ``mute``, ``lock`` and ``program``."""

import contextlib
import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Final

from ranwatt_agent.node.actuators.program import run_program
from ranwatt_agent.node.config import GnbConfig, SrsenbConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import NotRunning, Refused, Unreached
from ranwatt_agent.node.findings import Finding, find_program
from ranwatt_agent.node.stations.gnb.feed import ask
from ranwatt_agent.node.stations.launch import readers_of
from ranwatt_agent.node.stations.srsenb.feed import send_setting
from ranwatt_agent.node.stations.srsenb.report_keeper import ReportKeeper
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import cell_journal, default_folder

MUTED_DB: Final = -120
"""The digital gain of a muted cell. It leaves less than one step of a 16-bit converter."""
SWITCH_S: Final = 30.0
"""Seconds that a user's program, or a gNB's lock or unlock, may take."""
SURVIVAL_S: Final = 1.0
"""Seconds for which a process that is about to end watches the stack that it has started."""


class SleepMethod(ABC):
    """Switches one cell off and on. Both calls may take seconds, and calling either twice is harmless."""

    held_by_stack: ClassVar[bool] = False
    """Whether sleep is a setting of the running stack, so that the stack's restart ends it."""
    metrics_prove_service: ClassVar[bool] = True
    """Whether a woken cell serves as soon as its stack sends metrics. A radio may start later than that."""

    def __init__(self, connections: Connections) -> None:
        assert connections.config.sleep
        self._connections, self._config = connections, connections.config
        self._table = connections.config.sleep

    def send_ues_away(self) -> bool:
        """Make the cell's UEs leave before :meth:`sleep`, and return whether to wait until they have."""
        return False

    @abstractmethod
    def sleep(self) -> None:
        """Switch the cell off, or raise :class:`RanwattError` or :class:`OSError`."""

    @abstractmethod
    def wake(self) -> None:
        """Switch the cell on, or raise :class:`RanwattError` or :class:`OSError`."""

    def is_on(self) -> bool | None:
        """Return whether the cell is switched on, or ``None`` if this method cannot see that."""
        return None

    def leave_awake(self) -> None:
        """Prepare a woken cell to run without a node, and raise :class:`RanwattError` if it cannot."""
        return None

    def probe(self, cells: int) -> None:
        """Raise :class:`InputError` if the running stack, of ``cells`` cells, cannot sleep this way."""
        return None

    def check(self) -> Iterator[Finding]:
        """Return this method's own findings for ``doctor``, without switching anything."""
        return iter(())

    def _launch(self) -> None:
        """Start the stack, if the node launches it and it is not running."""
        if (process := self._connections.process) and not process.told_to_quit:
            process.start()

    def _leave_stack_running(self, pause_s: float = 0.0) -> None:
        """See that a stack that the node launches survives its start. If not, wait ``pause_s`` and raise."""
        if (process := self._connections.process) is None or process.told_to_quit:
            return
        time.sleep(SURVIVAL_S)
        if not process.running:
            time.sleep(pause_s)
            raise RanwattError(f"{process.name} ended as it started: see {process.output}")
        if isinstance(self._config.station, SrsenbConfig):
            ReportKeeper(self._config.station).close()  # Its trimming process stays.


class Stop(SleepMethod):
    """Ends the stack's process, and launches it again."""

    def __init__(self, connections: Connections) -> None:
        super().__init__(connections)
        assert connections.process
        self._process, self._muted = connections.process, False

    def send_ues_away(self) -> bool:
        """Mute an srsenb. If it ended under a connected UE, srsepc would delete that UE's session."""
        if isinstance(self._config.station, SrsenbConfig):
            self._muted = True
            Mute(self._connections).sleep()
        return self._muted

    def sleep(self) -> None:
        self._process.stop()
        self._muted = False

    def wake(self) -> None:
        if self._muted:
            Mute(self._connections).wake()
            self._muted = False
        self._launch()

    def is_on(self) -> bool:
        return self._process.running

    def leave_awake(self) -> None:
        self._leave_stack_running()

    def probe(self, cells: int) -> None:
        if cells > 1:
            raise InputError(f'sleep.by = "stop" would stop all {cells} cells of {self._process.name}')


class Mute(SleepMethod):
    """Turns the digital gain of one of srsenb's cells down to nothing. srsenb still computes that cell."""

    held_by_stack = True

    def sleep(self) -> None:
        self._set_gain(MUTED_DB)

    def wake(self) -> None:
        station, table = self._config.station, self._config.table("tx_power_db")
        assert isinstance(station, SrsenbConfig)
        with contextlib.suppress(NotRunning):  # The next srsenb starts at its own gain.
            self._set_gain(station.nominal_gain_db + (0.0 if table.bound else table.baseline or 0.0))

    def _set_gain(self, gain_db: float) -> None:
        station, console = self._config.station, self._connections.console
        assert isinstance(station, SrsenbConfig) and console
        send_setting(console, f"cell_gain {station.rr_cell_id} {gain_db:g}")


class Lock(SleepMethod):
    """Deactivates one cell of a gNB with ``cell_lock``. The gNB only queues it, so its status is awaited."""

    held_by_stack = True

    def sleep(self) -> None:
        self._switch("cell_lock", "locked", "disabled")

    def wake(self) -> None:
        with contextlib.suppress(NotRunning):  # The next gNB starts unlocked.
            self._switch("cell_unlock", "unlocked", "enabled")

    def probe(self, cells: int) -> None:
        try:
            self._status()
        except Unreached:
            raise
        except Refused as error:
            if "Unknown command" in str(error):
                raise InputError(
                    'sleep.by = "lock" needs the commands cell_lock and cell_status, which this gNB lacks, '
                    'as do OCUDU 26.04 and all earlier releases: use "stop" or "program"'
                ) from None
            raise InputError(f"sleep.plmn and sleep.nci name no cell of this gNB: {error}") from None

    def _switch(self, command: str, *state: str) -> None:
        if self._status() == state:
            return
        self._ask(command)
        deadline_s = time.monotonic() + SWITCH_S
        while (now := self._status()) != state:
            if time.monotonic() > deadline_s:
                raise RanwattError(f"{SWITCH_S:g} s after {command}, the cell is {now[0]} and {now[1]}")
            time.sleep(0.1)

    def _status(self) -> tuple[Any, Any]:
        result = self._ask("cell_status").get("result")
        if not isinstance(result, dict):
            raise RanwattError("the gNB answered cell_status without a result")
        return result.get("admin_state"), result.get("operational_state")

    def _ask(self, command: str) -> dict[str, Any]:
        station = self._config.station
        assert isinstance(station, GnbConfig) and station.websocket
        cgi = {"plmn": self._table.plmn, "nci": self._table.nci}
        return ask(station.websocket, {"cmd": command, "cgi": cgi})


class Programs(SleepMethod):
    """Runs the user's own programs, which may switch a radio's socket or the stack's service."""

    metrics_prove_service = False

    def sleep(self) -> None:
        # The `off` of a dead or suspended node runs on, and could switch the cell off after the next `on`.
        # Its standard input, an empty file, tells it from other processes.
        mark = cell_journal(default_folder(), self._config.cell_id).path.with_suffix(".stdin")
        for pid in readers_of(mark):
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        mark.touch(0o600)
        with mark.open("rb") as stdin:
            run_program(self._table.off or (), self._config.folder, SWITCH_S, stdin)

    def wake(self) -> None:
        run_program(self._table.on or (), self._config.folder, SWITCH_S)
        self._launch()  # A stack ends when its radio loses power.

    def leave_awake(self) -> None:
        radio_start_s = min(self._table.expected_wake_ms / 2000, SWITCH_S)
        self._leave_stack_running(pause_s=radio_start_s)

    def check(self) -> Iterator[Finding]:
        for program in dict.fromkeys(each[0] for each in (self._table.off, self._table.on) if each):
            yield find_program("sleep", program, self._config.folder, "doctor did not run it")


def sleep_method(connections: Connections) -> SleepMethod:
    """Return the method that a cell's ``[sleep]`` table names."""
    assert connections.config.sleep
    kinds: dict[str, Any] = {"stop": Stop, "mute": Mute, "lock": Lock, "program": Programs}
    method: SleepMethod = kinds[connections.config.sleep.by](connections)
    return method
