"""Lists every scalar field of a Report, for screening, CSV files, the store and the metrics to loop over."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Annotated, Any, Final, get_args, get_origin

from ranwatt_common.messages import Link, Measured, Processing, Report

PARTS: Final[dict[str, tuple[type, str]]] = {
    "downlink": (Link, "dl"),
    "uplink": (Link, "ul"),
    "processing": (Processing, "processing"),
}
"""The nested records of a Report, by field name: each record's type, and the prefix of its columns."""


@dataclass(frozen=True, slots=True)
class Measurement:
    """Describes one scalar field of a Report, or of a record that is nested in a Report."""

    part: str | None
    name: str
    column: str
    """The field's column in the store and in exported CSV files, such as ``dl_cqi_mean``."""
    kind: type
    spec: Measured

    @property
    def path(self) -> str:
        """The field's attribute path from a Report, such as ``downlink.cqi_mean``."""
        return f"{self.part}.{self.name}" if self.part else self.name

    def read(self, report: Report) -> Any:
        return getattr(getattr(report, self.part) if self.part else report, self.name)


def _measurements(part: str | None, record: Any, prefix: str) -> Iterator[Measurement]:
    for field in fields(record):
        hint, spec = get_args(field.type) if get_origin(field.type) is Annotated else (field.type, Measured())
        kind = next(iter(get_args(hint)), hint)  # The type without its "| None".
        if kind in (int, float, bool, str):
            yield Measurement(part, field.name, prefix + field.name, kind, spec)


MEASUREMENTS: Final = (
    *_measurements(None, Report, ""),
    *(each for part, (record, prefix) in PARTS.items() for each in _measurements(part, record, f"{prefix}_")),
)
PROCESSING: Final = tuple(each for each in MEASUREMENTS if each.part == "processing")
