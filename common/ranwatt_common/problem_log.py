"""Keeps a problem that recurs in every period from flooding the log."""

import logging
from collections.abc import Hashable


class ProblemLog:
    """Logs a problem when it starts or changes, and stays quiet while the same problem lasts.

    :param prefix: is put before each problem's text, to name the cell or the device.
    :param recovery: is logged when a problem ends.
    """

    def __init__(self, log: logging.Logger, prefix: str = "", recovery: str | None = None) -> None:
        self._log, self._prefix, self._recovery = log, prefix, recovery
        self._key: Hashable = None
        self.text: str | None = None
        """The current problem, or ``None`` if there is none."""

    def note(self, text: str | None, *, key: Hashable = None, level: int = logging.WARNING) -> None:
        """Record the current problem, or with ``None`` that there is no problem any more.

        :param key: texts that come with the same key count as the same problem, although they differ.
        """
        key = text if key is None else key
        if text and (not self.text or key != self._key):
            self._log.log(level, "%s%s", self._prefix, text)
        elif self.text and not text and self._recovery:
            self._log.info("%s", self._recovery)
        self.text, self._key = text, key
