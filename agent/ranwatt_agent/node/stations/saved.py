"""Reads a saved srsenb or gNB metrics file as Reports, for ``ranwatt-agent inspect``."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.kpi.aggregation import Aggregator
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_agent.node.stations.records import MAX_RECORD_BYTES, Decoder, Record
from ranwatt_agent.node.stations.srsenb.decoder import SrsenbDecoder, refuse_csv
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report
from ranwatt_common.radio.carrier import Carrier

log = logging.getLogger(__name__)

_CHUNK_BYTES: Final = 1 << 16
_MAX_SEARCHED_BYTES: Final = 16 * MAX_RECORD_BYTES
"""A file with this many bytes that are not JSON before its first period is not a metrics file."""
_HOLE: Final = re.compile(b"\0+")
"""A run of zero bytes. The freed part of a trimmed srsenb report reads as gigabytes of them."""


class _EitherDecoder(Decoder):
    def __init__(
        self, pci: int | None, nominal_s: float, latencies: GnbLatencies | None, carrier: Carrier | None
    ) -> None:
        super().__init__()
        self._srsenb, self._gnb = SrsenbDecoder(pci), GnbDecoder(pci, nominal_s, latencies, carrier)

    @property
    def problem(self) -> str | None:
        return self._srsenb.problem or self._gnb.problem

    def decode(self, record: Record) -> list[Snapshot]:
        return (self._srsenb if "type" in record else self._gnb).decode(record)


def read_reports(
    path: Path,
    pci: int | None = None,
    nominal_s: float = 1.0,
    latencies: GnbLatencies | None = None,
    carrier: Carrier | None = None,
) -> Iterator[Report]:
    """Yield a Report for each period in an srsenb's or a gNB's JSON. A last record that is cut is left out.

    :param carrier: a gNB's carrier. The default has the gNB's default tables, and gives no airtime.
    :raises InputError: if the file holds no period.
    """
    with path.open("rb") as file:
        refuse_csv(path, file.peek(_CHUNK_BYTES))
        try:
            yield from decode_reports(
                iter(lambda: file.read1(_CHUNK_BYTES), b""), pci, nominal_s, latencies, carrier
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def decode_reports(
    chunks: Iterable[bytes],
    pci: int | None = None,
    nominal_s: float = 1.0,
    latencies: GnbLatencies | None = None,
    carrier: Carrier | None = None,
) -> Iterator[Report]:
    """Yield a Report for each period in srsenb's or a gNB's JSON metrics, given in pieces of any size."""
    decoder, aggregator, sequence = _EitherDecoder(pci, nominal_s, latencies, carrier), Aggregator(), 0
    searched_bytes = 0
    for chunk in chunks:
        if not sequence and searched_bytes > _MAX_SEARCHED_BYTES:
            break
        text = _HOLE.sub(b"\0", chunk) if chunk.strip(b"\0") else b"\0"
        searched_bytes += 0 if b"}" in text else len(text)
        for snapshot in decoder.feed(text):
            sequence += 1
            yield replace(aggregator.report([snapshot], nominal_s), sequence=sequence)
    if decoder.problem:
        raise InputError(decoder.problem)
    if not sequence:
        expected = "expected UTF-8 JSON from srsenb's report, or from a gNB's scheduler"
        if decoder.malformed:
            expected += f", and {decoder.malformed} record(s) have bad syntax, fields or timestamps"
        raise InputError(f"no metrics found: {expected}")
    if decoder.malformed:
        log.warning("skipped %d damaged record(s)", decoder.malformed)
