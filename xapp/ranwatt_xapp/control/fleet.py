"""All the cells of one xApp process, and which stream controls each."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Self

from ranwatt_common.messages import Control, Report, Setup
from ranwatt_common.tables.report_csv import read_sourced
from ranwatt_xapp.config import XAppConfig
from ranwatt_xapp.control.cell import Cell, Received
from ranwatt_xapp.control.warm_start import Exported
from ranwatt_xapp.errors import AlreadyAttached, LimitReached, Refusal, Superseded, Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.store import Store

log = logging.getLogger(__name__)

FORGET_AFTER_S: Final = 3600.0
"""How long a detached cell stays in memory and in the metrics."""
_SILENT_PERIODS: Final = 2
_TAKEOVER_WAIT_S: Final = 3.0
_BUSY_WAIT_S: Final = 30.0
_RESUME_WAIT_S: Final = 2.0


@dataclass(slots=True)
class _CellEntry:
    cell: Cell
    lock: threading.Lock = field(default_factory=threading.Lock)
    begun: bool = False
    used_s: float = field(default_factory=time.monotonic)


class Attachment:
    """One stream's exclusive control of a cell. It lasts until it is closed, or until the xApp ends it."""

    first_control: Control
    """The Control that answers the node's Setup."""

    def __init__(self, fleet: "Fleet", setup: Setup, on_end: Callable[[Refusal], None] | None) -> None:
        self.setup = setup
        self.heard_s = time.monotonic()
        self._fleet, self._on_end = fleet, on_end
        self._ended: Refusal | None = None
        self._entry: _CellEntry

    def answer(self, report: Report, received_s: float | None = None) -> Control:
        """Return the Control for a Report, even if the Report has missing or impossible values.

        :param received_s: when the Report arrived, by :func:`time.monotonic`. The default is now.
        :raises Refusal: once the attachment has ended.
        """
        return self.answer_all([Received(report, received_s or time.monotonic())])[0]

    def answer_all(self, received: Sequence[Received]) -> list[Control]:
        """Return a Control for each Report of a backlog. All carry the one decision made after the last."""
        self.heard_s = time.monotonic()
        with self._entry.lock:
            self._check()
            return self._entry.cell.answer(received)

    def close(self) -> None:
        self._fleet._vacate(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self) -> None:
        if self._ended:
            raise self._ended

    def _end(self, reason: Refusal, *, tell: bool = True) -> None:
        """End the stream's control of the cell, and call ``on_end`` if ``tell``. Hold the fleet's lock."""
        if self._ended is None:
            self._ended = reason
            if tell and self._on_end:
                self._on_end(reason)


class Fleet:
    """Owns the store and the cells. It is thread-safe, and a cell's policy runs in the caller's thread."""

    def __init__(self, config: XAppConfig) -> None:
        self.config = config
        paths = {cell.start_from for cell in (config.defaults, *config.cells.values()) if cell.start_from}
        self._exports = {path: read_sourced(path, latest=RECALL_PERIODS) for path in paths}
        self._changed = threading.Condition()
        self._entries: dict[str, _CellEntry] = {}
        self._attachments: dict[str, Attachment] = {}
        self._closed = False
        self._resuming, self._next_to_resume = threading.Lock(), threading.Lock()
        self.store = Store(config, in_use=self._attachments.__contains__, on_lost=self._lose)

    def attach(self, setup: Setup, on_end: Callable[[Refusal], None] | None = None) -> Attachment:
        """Take control of the cell that ``setup`` declares, resuming from its stored periods.

        :param on_end: is called if the xApp ends the attachment. It runs in another thread, and must not
            block.
        :raises Refusal: if the cell cannot be attached now.
        """
        setup = replace(setup, run_id=setup.run_id or uuid.uuid4().hex)
        attachment = Attachment(self, setup, on_end)
        entry = self._admit(attachment)
        try:
            if not entry.lock.acquire(timeout=_BUSY_WAIT_S):
                raise Unavailable(f"cell {setup.cell_id!r} is still busy with its previous stream")
            try:
                attachment._check()
                attachment.first_control = entry.cell.begin(setup, self._exported(setup.cell_id))
                entry.begun = True
            finally:
                entry.lock.release()
        except BaseException:
            attachment.close()
            raise
        attachment.heard_s = time.monotonic()
        return attachment

    def cells(self) -> list[tuple[Cell, bool]]:
        """Return the cells in memory, each with whether it is attached."""
        with self._changed:
            self._forget(before_s=time.monotonic() - FORGET_AFTER_S)
            return [
                (entry.cell, key in self._attachments) for key, entry in self._entries.items() if entry.begun
            ]

    def end_all(self) -> None:
        """End every attachment, and refuse new ones from now on."""
        with self._changed:
            self._closed = True
            for attachment in list(self._attachments.values()):
                attachment._end(Unavailable("the xApp is stopping"))
            self._changed.notify_all()

    def close(self) -> None:
        """End every attachment, store what the cells have reported, and close the store."""
        self.end_all()
        deadline_s = time.monotonic() + _TAKEOVER_WAIT_S
        for attachment in list(self._attachments.values()):
            # Wait for an answer that is under way, so that its report reaches the store.
            if attachment._entry.lock.acquire(timeout=max(deadline_s - time.monotonic(), 0)):
                attachment._entry.lock.release()
            attachment.close()
        self.store.close()

    def _admit(self, attachment: Attachment) -> _CellEntry:
        cell_id = attachment.setup.cell_id
        with self._changed:
            self._wait_for_takeover(attachment.setup)
            previous = self._attachments.get(cell_id)
            if previous and not previous._ended:
                previous._end(Superseded(f"a newer stream has taken cell {cell_id!r} over"))
            elif not previous and len(self._attachments) >= self.config.max_cells:
                raise LimitReached(
                    f"this xApp holds its limit of {self.config.max_cells} cells (--max-cells)"
                )
            self._attachments[cell_id] = attachment
            if cell_id not in self._entries:
                self._entries[cell_id] = _CellEntry(
                    Cell(self.config.cell(cell_id), self.store, self._resume_lock)
                )
                self._forget(before_s=time.monotonic() - FORGET_AFTER_S)
            attachment._entry = self._entries[cell_id]
            return attachment._entry

    def _wait_for_takeover(self, setup: Setup) -> None:
        """Return once the cell is free or its present stream is dead, or raise AlreadyAttached.

        The same ``run_id`` means that the node has reconnected, so it takes over at once. Another ``run_id``
        may be a second node with the same cell id, so the present stream must first have gone silent.
        """
        started_s = time.monotonic()
        while not self._closed:
            previous = self._attachments.get(setup.cell_id)
            if previous is None or previous._ended or previous.setup.run_id == setup.run_id:
                return
            dead_s = previous.heard_s + max(_SILENT_PERIODS * previous.setup.period_ms / 1000, 1.0)
            now_s = time.monotonic()
            if now_s >= dead_s:
                return
            # A stream that has just closed may deliver one more Report, so half a second is allowed for that.
            if previous.heard_s > started_s + 0.5 or now_s >= started_s + _TAKEOVER_WAIT_S:
                raise AlreadyAttached(
                    f"cell {setup.cell_id!r} is attached already: do two nodes share its id?"
                )
            self._changed.wait(0.05)
        raise Unavailable("the xApp is stopping")

    @contextlib.contextmanager
    def _resume_lock(self) -> Iterator[None]:
        """Let cells resume one at a time, so that the first are controlled early and memory stays small.

        If a cell is stuck in its policy for two seconds, the next cell goes ahead without the lock.
        """
        with self._next_to_resume:
            self._resuming.acquire(timeout=_RESUME_WAIT_S)
        try:
            if self._closed:
                raise Unavailable("the xApp is stopping")
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # A cell that timed out waiting has released the lock.
                self._resuming.release()

    def _vacate(self, attachment: Attachment) -> None:
        cell_id = attachment.setup.cell_id
        with self._changed:
            attachment._end(Unavailable("the attachment is closed"), tell=False)
            if self._attachments.get(cell_id) is not attachment:
                return
            self.store.release(cell_id)
            del self._attachments[cell_id]
            attachment._entry.used_s = time.monotonic()
            if attachment._entry.begun:
                log.info("cell %r detached", cell_id)
            else:
                del self._entries[cell_id]
            self._changed.notify_all()

    def _forget(self, before_s: float) -> None:
        """Drop from memory the cells that detached before ``before_s``, and any beyond ``--max-cells``."""
        idle = sorted(
            (entry.used_s, key) for key, entry in self._entries.items() if key not in self._attachments
        )
        for used_s, cell_id in idle:
            if used_s < before_s or len(self._entries) > self.config.max_cells:
                del self._entries[cell_id]

    def _lose(self, cell_id: str) -> None:
        reason = Superseded(f"another replica took cell {cell_id!r} while the store was down")
        with self._changed:
            if attachment := self._attachments.get(cell_id):
                attachment._end(reason)

    def _exported(self, cell_id: str) -> Exported:
        path = self.config.cell(cell_id).start_from
        return self._exports[path] if path else {}
