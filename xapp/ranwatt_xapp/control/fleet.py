"""All the sites of one xApp process, and which stream controls each cell."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Final, Self

from ranwatt_common.messages import Control, Report, Setup
from ranwatt_common.tables.report_csv import read_sourced
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.control.cell import Cell, Received
from ranwatt_xapp.control.matching import WAIT_SHARE
from ranwatt_xapp.control.site import ControlledSite
from ranwatt_xapp.control.warm_start import Exported
from ranwatt_xapp.errors import AlreadyAttached, LimitReached, Refusal, Superseded, Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.records import site_key
from ranwatt_xapp.store.store import Store

log = logging.getLogger(__name__)

FORGET_AFTER_S: Final = 3600.0
"""How long a detached cell stays in memory and in the metrics."""
_SILENT_PERIODS: Final = 2
_TAKEOVER_WAIT_S: Final = 3.0
_RESUME_WAIT_S: Final = 2.0


@dataclass(slots=True)
class _CellEntry:
    cell: Cell
    site: ControlledSite
    used_s: float = field(default_factory=time.monotonic)


class Attachment:
    """One stream's exclusive control of a cell. It lasts until it is closed, or until the xApp ends it."""

    first_control: Control
    """The Control that answers the node's Setup."""

    def __init__(self, fleet: "Fleet", setup: Setup, on_end: Callable[[Refusal], None] | None) -> None:
        self.setup = setup
        self.heard_s = time.monotonic()
        self.ended = threading.Event()
        self._fleet, self._on_end = fleet, on_end
        self._reason: Refusal | None = None
        self._site: ControlledSite
        self._cell: Cell | None = None

    def answer(self, report: Report, received_s: float | None = None) -> Control:
        """Return the Control for a Report, even if the Report has missing or impossible values.

        It waits up to a quarter of a period for the Reports of the site's other cells.

        :param received_s: when the Report arrived, by :func:`time.monotonic`. The default is now.
        :raises Refusal: once the attachment has ended.
        """
        return self.answer_all([Received(report, received_s or time.monotonic())])[0]

    def answer_all(self, received: Sequence[Received]) -> list[Control]:
        """Return a Control for each Report of a backlog. All carry the one decision made after the last."""
        controls = self.submit(received)
        try:
            return controls.result(self.patience_s(received))
        except TimeoutError:
            self.stop_waiting()
            return controls.result()

    def submit(self, received: Sequence[Received]) -> Future[list[Control]]:
        """Take in Reports, and return their Controls as a future, without waiting for the site's other cells.

        If the future is not done after :meth:`patience_s`, call :meth:`stop_waiting`.
        """
        self.heard_s = time.monotonic()
        return self._site.submit(self, received)

    def patience_s(self, received: Sequence[Received]) -> float:
        """Return how much longer the Controls for these Reports may wait for the site's other cells."""
        return max(received[-1].at_s + WAIT_SHARE * self.setup.period_ms / 1000 - time.monotonic(), 0.0)

    def stop_waiting(self) -> None:
        """Complete the future from :meth:`submit` with the site's latest decision."""
        self._site.stop_waiting(self)

    def check(self) -> None:
        """Raise the :class:`Refusal` with which the attachment has ended, if it has."""
        if self._reason:
            raise self._reason

    def close(self) -> None:
        self._fleet._vacate(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end(self, reason: Refusal, *, tell: bool = True) -> None:
        """End the stream's control of the cell, and call ``on_end`` if ``tell``. Hold the fleet's lock."""
        if self._reason is None:
            self._reason = reason
            self.ended.set()
            if tell and self._on_end:
                self._on_end(reason)


class Fleet:
    """Owns the store and the sites. It is thread-safe, and a site's policy runs in the caller's thread."""

    def __init__(self, config: XAppConfig) -> None:
        self.config = config
        paths = {each.start_from for each in config.tables if each.start_from}
        self._exports = {path: read_sourced(path, latest=RECALL_PERIODS) for path in paths}
        self._changed = threading.Condition()
        self._entries: dict[str, _CellEntry] = {}
        self._attachments: dict[str, Attachment] = {}
        self._sites: dict[str, ControlledSite] = {}
        self._closed = False
        self._resuming, self._next_to_resume = threading.Lock(), threading.Lock()
        self.store = Store(config, in_use=self._attachments.__contains__, on_lost=self._lose)

    def attach(self, setup: Setup, on_end: Callable[[Refusal], None] | None = None) -> Attachment:
        """Take control of the cell that ``setup`` declares, resuming from its site's stored periods.

        :param on_end: is called if the xApp ends the attachment. It runs in another thread, and must not
            block.
        :raises Refusal: if the cell cannot be attached now.
        :raises InputError: if the cell does not fit with the attached cells of its site.
        """
        setup = replace(setup, run_id=setup.run_id or uuid.uuid4().hex)
        attachment = Attachment(self, setup, on_end)
        self._admit(attachment)
        try:
            cell, attachment.first_control = attachment._site.join(attachment)
            with self._changed:
                if self._attachments.get(setup.cell_id) is attachment:
                    for site in self._sites.values():
                        if site is not attachment._site:
                            site.dismiss(setup.cell_id)
                    self._entries[setup.cell_id], attachment._cell = _CellEntry(cell, attachment._site), cell
                    self._forget(before_s=time.monotonic() - FORGET_AFTER_S)
        except BaseException:
            attachment.close()
            raise
        attachment.heard_s = time.monotonic()
        return attachment

    def cells(self) -> list[tuple[Cell, bool]]:
        """Return the cells in memory, each with whether it is attached."""
        with self._changed:
            self._forget(before_s=time.monotonic() - FORGET_AFTER_S)
            return [(entry.cell, key in self._attachments) for key, entry in self._entries.items()]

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
            attachment._site.settle(max(deadline_s - time.monotonic(), 0))
            attachment.close()
        self.store.close()

    def _admit(self, attachment: Attachment) -> None:
        cell_id, key = attachment.setup.cell_id, site_key(attachment.setup)
        with self._changed:
            self._wait_for_takeover(attachment.setup)
            previous = self._attachments.get(cell_id)
            if previous and not previous.ended.is_set():
                previous._end(Superseded(f"a newer stream has taken cell {cell_id!r} over"))
            elif not previous and len(self._attachments) >= self.config.max_cells:
                raise LimitReached(
                    f"this xApp holds its limit of {self.config.max_cells} cells (--max-cells)"
                )
            self._attachments[cell_id] = attachment
            if key not in self._sites:
                self._sites[key] = ControlledSite(
                    attachment.setup, self.config, self.store, self._resume_lock, self._exported
                )
            attachment._site = self._sites[key]

    def _wait_for_takeover(self, setup: Setup) -> None:
        """Return once the cell is free or its present stream is dead, or raise AlreadyAttached.

        The same ``run_id`` means that the node has reconnected, so it takes over at once. Another ``run_id``
        may be a second node with the same cell id, so the present stream must first have gone silent.
        """
        started_s = time.monotonic()
        while not self._closed:
            previous = self._attachments.get(setup.cell_id)
            if previous is None or previous.ended.is_set() or previous.setup.run_id == setup.run_id:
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
        """Let sites resume one at a time, so that the first are controlled early and memory stays small.

        If a site is stuck in its policy for two seconds, the next site goes ahead without the lock.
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
            attachment._site.settle()
            self.store.release(cell_id)
            del self._attachments[cell_id]
            if entry := self._entries.get(cell_id):
                entry.used_s = time.monotonic()
            if attachment._cell:
                log.info("cell %r detached", cell_id)
            else:
                self._forget(before_s=time.monotonic() - FORGET_AFTER_S)
            self._changed.notify_all()

    def _forget(self, before_s: float) -> None:
        """Drop from memory the cells that detached before ``before_s``, and any beyond ``--max-cells``.

        A site is dropped with the last of its cells.
        """
        idle = sorted(
            (entry.used_s, key) for key, entry in self._entries.items() if key not in self._attachments
        )
        for used_s, cell_id in idle:
            if used_s < before_s or len(self._entries) > self.config.max_cells:
                del self._entries[cell_id]
        needed = {each.site for each in self._entries.values()} | {
            each._site for each in self._attachments.values()
        }
        self._sites = {key: site for key, site in self._sites.items() if site in needed}

    def _lose(self, cell_id: str) -> None:
        reason = Superseded(f"another replica took cell {cell_id!r} while the store was down")
        with self._changed:
            if attachment := self._attachments.get(cell_id):
                attachment._end(reason)

    def _exported(self, config: CellConfig) -> Exported:
        return self._exports[config.start_from] if config.start_from else {}
