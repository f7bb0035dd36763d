"""Renders tables and plots as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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


def render(title: str, introduction: str, sections: Sequence[PageTable | Picture], footer: str = "") -> str:
    """Return an HTML page of these sections, with all text escaped."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html.jinja").render(
        title=title, introduction=introduction, sections=sections, footer=footer, version=version("ranwatt")
    )
