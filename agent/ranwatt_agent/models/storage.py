"""The model file: a NumPy ``.npz`` archive of plain arrays and one JSON header. Nothing in it is pickled."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ranwatt_agent.bridge import Bridge, Calibration, Coupling, Snapshots
from ranwatt_agent.bridge.choice import candidates
from ranwatt_agent.bridge.paths import SamplePath, SamplePaths
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.files import replacing
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.model import Model
from ranwatt_agent.models.totals import find_totals
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError, RanwattError

FORMAT = "ranwatt-bridge"
VERSION = 2
_TIMING = ("cycle_times_s", "run_times_s", "unfinished_s", "energy_j")
MAX_BYTES = 4 * 2**30  # The largest model that is read, after decompression.


def save_model(path: Path, model: Model) -> None:
    """Write a model. A failure leaves an earlier file as it was."""
    arrays: dict[str, Any] = {}
    contexts = []
    for index, (context, fitted) in enumerate(model.fitted.items()):
        bridge, couplings, calibration = fitted.bridge, fitted.bridge.couplings, fitted.bridge.calibration
        contexts.append(
            {
                "context": context,
                "interval_s": fitted.interval_s,
                "runs": fitted.runs,
                "times_s": bridge.snapshots.times_s.tolist(),
                "sizes": [len(cloud) for cloud in bridge.snapshots.clouds],
                "scales": bridge.scales.tolist(),
                "diffusion": calibration and calibration.diffusion.tolist(),
                "jump": calibration and calibration.jump,
                "epsilons": [coupling.epsilon for coupling in couplings],
                "marginal_errors": [coupling.marginal_error for coupling in couplings],
                "iterations": [len(coupling.hilbert) for coupling in couplings],
                "predictor": fitted.predictor,
                "period_s": fitted.timing.period_s if fitted.timing.period_s < np.inf else None,
                "path_sizes": [len(run.progress) for run in fitted.paths.runs] if fitted.paths else [],
            }
        )
        arrays[f"{index}/points"] = np.concatenate(bridge.snapshots.clouds)
        arrays[f"{index}/potentials"] = np.concatenate([coupling.potential for coupling in couplings])
        arrays[f"{index}/hilbert"] = np.concatenate([coupling.hilbert for coupling in couplings])
        arrays |= {f"{index}/{name}": getattr(fitted.timing, name) for name in _TIMING}
        if fitted.paths:
            rows = [np.column_stack([run.progress, run.totals]) for run in fitted.paths.runs]
            arrays[f"{index}/paths"] = np.concatenate(rows)
        arrays[f"{index}/run_digests"] = fitted.run_digests
    header = {
        "format": FORMAT,
        "version": VERSION,
        "counters": model.counters,
        "metadata": dict(model.metadata),
        "contexts": contexts,
    }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load_model(path: Path) -> Model:
    """Read a model of this or any earlier version."""
    with _opened(path) as (header, archive):
        counters = tuple(header["counters"])
        fitted = {
            entry["context"]: _fitted(entry, archive, index, counters)
            for index, entry in enumerate(header["contexts"])
        }
        return Model(counters, fitted, header["metadata"])


def load_timings(path: Path) -> tuple[dict[str, Timing], dict[str, Any]]:
    """Read only a model's timing by context, and its metadata. That is much quicker than `load_model`."""
    with _opened(path) as (header, archive):
        entries = enumerate(header["contexts"])
        return {entry["context"]: _timing(entry, archive, i) for i, entry in entries}, dict(
            header["metadata"]
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Mapping[str, Any], Mapping[str, Array]]]:
    """Yield a model file's header and arrays. Damage that is found within the block becomes `InputError`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise RanwattError(f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError("another format")
            if header["version"] > VERSION:
                raise RanwattError(
                    f"it is of version {header['version']}, and this release reads up to {VERSION}; "
                    "upgrade ranwatt"
                )
            yield header, archive
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a model from `ranwatt-agent fit`, or is damaged") from None
    except RanwattError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _timing(entry: Mapping[str, Any], archive: Mapping[str, Array], index: int) -> Timing:
    arrays = {name: archive[f"{index}/{name}"] for name in _TIMING if f"{index}/{name}" in archive}
    return Timing(**arrays, period_s=entry.get("period_s") or np.inf)


def _fitted(
    entry: Mapping[str, Any], archive: Mapping[str, Array], index: int, names: Sequence[str]
) -> Fitted:
    counters = len(names)

    def split(name: str, sizes: list[int], *trailing: int) -> list[Array]:
        return np.split(archive[f"{index}/{name}"].reshape(sum(sizes), *trailing), np.cumsum(sizes)[:-1])

    snapshots = Snapshots(np.array(entry["times_s"]), split("points", entry["sizes"], counters))
    edges = zip(
        entry["epsilons"],
        split("potentials", entry["sizes"][1:]),
        split("hilbert", entry["iterations"]),
        entry["marginal_errors"],
        strict=True,
    )
    scales = np.reshape(entry["scales"], counters)
    calibration = None
    if entry["diffusion"] is not None:
        calibration = Calibration(np.reshape(entry["diffusion"], counters), float(entry["jump"]))
    bridge = Bridge(snapshots, scales, [Coupling(*edge) for edge in edges], calibration)
    digests = np.asarray(archive.get(f"{index}/run_digests", ()), np.uint64)
    timing = _timing(entry, archive, index)
    paths = None
    if sizes := entry.get("path_sizes"):
        runs = [SamplePath(rows[:, 0], rows[:, 1:]) for rows in split("paths", sizes, 2 + counters)]
        paths = SamplePaths(runs, float(entry["interval_s"]))
    if (predictor := entry.get("predictor", "bridge")) not in candidates(bridge.predict, snapshots, paths):
        raise ValueError("an unknown predictor")
    totals = find_totals(names, snapshots)
    return Fitted(bridge, entry["interval_s"], entry["runs"], timing, digests, paths, predictor, totals)
