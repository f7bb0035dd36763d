"""Renders tables and plots as one self-contained HTML page."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Final

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

J_PER_KWH: Final = 3.6e6


@dataclass(frozen=True, slots=True)
class Headline:
    """What a page opens with: the energy saved, and the speed that users kept. ``None`` is unknown."""

    saved_share: float | None
    """The energy saved, as a share of the energy that would have been used without control."""
    saved_j: float | None
    speed_share: float | None
    """The share of their download speed that users kept."""
    modelled: bool
    """Whether the watts come from a model or a simulation, and not from a meter."""
    note: str = ""
    """A sentence on what the figures cover, and how they were found."""

    @property
    def figures(self) -> list[tuple[str, str]]:
        """The three figures, each as a number with its unit, and the words that follow it."""
        energy = "modelled energy" if self.modelled else "energy"
        share = "unknown" if self.saved_share is None else f"{100 * self.saved_share:z.1f} %"
        speed = "unknown" if self.speed_share is None else f"{100 * self.speed_share:.0f} %"
        return [
            (share, f"of the {energy} saved"),
            (
                "unknown" if self.saved_j is None else _energy(self.saved_j),
                "saved" + ", modelled" * self.modelled,
            ),
            (speed, "of users' speed kept"),
        ]

    def __str__(self) -> str:
        (share, of_energy), (energy, _), (speed, _) = self.figures
        saving = "The saving is unknown" if self.saved_j is None else f"{share} {of_energy} ({energy})"
        kept = "users' speed is unknown" if self.speed_share is None else f"users kept {speed} of their speed"
        return f"{saving}; {kept}."


def _energy(energy_j: float) -> str:
    """Return an energy to three significant digits: in kWh, or in Wh if it is under 0.01 kWh."""
    kwh = energy_j / J_PER_KWH
    value, unit = (kwh, "kWh") if abs(kwh) >= 0.01 else (1000 * kwh, "Wh")
    return f"{value:z,.{decimals(abs(value))}f} {unit}"


def decimals(number: float) -> int:
    """Return the number of decimal places, at most six, that shows three significant digits of ``number``."""
    return min(max(2 - math.floor(math.log10(number)), 0), 6) if number > 0 else 0


@dataclass(frozen=True, slots=True)
class PageTable:
    """A titled table of text for an HTML page or a terminal. Each row's first cell is its label."""

    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [line for line in (self.header, *self.rows) if line]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = (
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines
        )
        return "\n".join([self.title, *body])


@dataclass(frozen=True, slots=True)
class Picture:
    """A Matplotlib figure for an HTML page, with a note that says how to read the figure."""

    title: str
    note: str
    figure: "Figure"

    @property
    def png_base64(self) -> str:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=110)
        return base64.b64encode(image.getvalue()).decode()


def render(
    title: str,
    introduction: str,
    sections: Sequence[PageTable | Picture],
    footer: str = "",
    headline: Headline | None = None,
) -> str:
    """Return an HTML page of these sections, with all text escaped."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html.jinja").render(
        title=title,
        headline=headline,
        introduction=introduction,
        sections=sections,
        footer=footer,
        version=version("ranwatt"),
    )
