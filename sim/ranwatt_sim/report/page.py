"""A page of tables and plots, as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import jinja2
from matplotlib.figure import Figure

from ranwatt_sim.report.text import Table


@dataclass(frozen=True, slots=True)
class Picture:
    """A figure, with a note that says how to read it."""

    title: str
    note: str
    figure: Figure

    @property
    def png_base64(self) -> str:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=110)
        return base64.b64encode(image.getvalue()).decode()


def render(title: str, introduction: str, sections: Sequence[Table | Picture]) -> str:
    """Return the page, with every text escaped."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html.jinja").render(
        title=title, introduction=introduction, sections=sections, version=version("ranwatt")
    )
