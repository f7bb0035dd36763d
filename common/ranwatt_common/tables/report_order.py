"""Sorts Reports into the order measured. Nodes of earlier releases sent a backlog's newest Reports first."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def measured_order(run_ids: Sequence[str | None], sequences: ArrayLike) -> NDArray[np.intp]:
    """Return the indices that sort rows by sequence number within each run. Each run keeps its positions.

    Rows that name no run stay where they are, as their sequence may have started again.
    """
    codes = {run_id: code for code, run_id in enumerate(dict.fromkeys(run_ids))}
    runs = np.array([codes[run_id] for run_id in run_ids], np.intp)
    named = np.array([bool(run_id) for run_id in run_ids], bool)
    order = np.empty_like(runs)
    within = np.where(named, np.asarray(sequences, np.float64), 0)
    order[np.argsort(runs, kind="stable")] = np.lexsort((within, runs))
    return order
