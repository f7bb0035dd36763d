"""The energy report as text for a terminal, and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ranwatt_common.page import Headline
from ranwatt_xapp.accounting.summary import Summary
from ranwatt_xapp.accounting.total import Total
from ranwatt_xapp.accounting.wording import tables, total_table


def as_text(headline: Headline, summaries: Sequence[Summary], total: Total | None) -> str:
    lines = [str(headline), headline.note, ""]
    sections = [table for summary in summaries for table in tables(summary)]
    for table in [*sections, total_table(total)] if total else sections:
        lines += [table.title, *(f"  {label:18} {text}" for label, text in table.rows), ""]
    return "\n".join([*lines, "Brackets hold 95 % confidence intervals."])


def as_json_object(headline: Headline, summaries: Sequence[Summary], total: Total) -> dict[str, Any]:
    """Return the figures by site and by cell. A cell that is alone in its site has the site's figures too."""
    sites, cells = [], []
    for site in map(asdict, summaries):
        own = site.pop("cells")
        sites.append(site | {"cell_ids": [cell["cell_id"] for cell in own]})
        cells += [cell | (site if len(own) == 1 else {"site_id": site["site_id"]}) for cell in own]
    return {"headline": asdict(headline), "sites": sites, "cells": cells, "total": asdict(total)}
