"""Compares a node's ``[station]`` settings with the config files of the running srsenb.

srsenb cannot be asked for its bandwidth or gain. With a wrong ``prbs`` every capacity is wrong, and with a
wrong ``nominal_gain_db`` the node would "restore" a gain that the cell never had.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from ranwatt_agent.linux.tasks import arguments, changed_since_start, file_of
from ranwatt_agent.node.config import ActuationConfig, SrsenbConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_common.config_file import MAX_FILE_BYTES

_DEFAULT_PRBS: Final = "25"
"""srsenb's own default for ``n_prb``. Its example config sets 50."""
_COMMENT: Final = re.compile(r"//.*|#.*|/\*[\s\S]*?\*/")


def mismatch(config: ActuationConfig) -> str | None:
    """Return what to correct in ``[station]``, or ``None`` if srsenb's files agree or cannot be read."""
    station, corrections = config.station, []
    if isinstance(station, SrsenbConfig):
        with contextlib.suppress(NotRunning, OSError, ValueError, LookupError):
            pid = stack_pid(config)
            if Path(f"/proc/{pid}/fd/0").samefile(station.console):  # Otherwise it is another cell's srsenb.
                for key, value in _settings(pid, station.pci):
                    if getattr(station, key) != value:
                        corrections.append(f"{key} = {value:g}")
    if not corrections:
        return None
    return f"[station] disagrees with the running srsenb's enb.conf or rr.conf: set {', '.join(corrections)}"


def _settings(pid: int, pci: int | None) -> Iterator[tuple[str, float]]:
    """Yield each ``[station]`` key that srsenb's command line and files determine, with its true value."""
    options, words = {}, iter(arguments(pid))
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            options[name[2:]] = value if equals else next(words, "")
        else:
            options["config_file"] = word
    enb_conf = _read(pid, options.get("config_file", ""), "enb.conf")
    in_file = dict(re.findall(r"^\s*(\w+)[ \t]*=[ \t]*([^\s#]+)", enb_conf, re.MULTILINE))
    yield "prbs", int(options.get("enb.n_prb") or in_file.get("n_prb", _DEFAULT_PRBS))
    rr_conf = _read(pid, options.get("enb_files.rr_config") or in_file.get("rr_config", "rr.conf"), "rr.conf")
    cells = [cell for cell in _cells(rr_conf) if pci in (None, _integer(cell.get("pci", "-1")))]
    if len(cells) == 1:
        yield "rr_cell_id", _integer(cells[0]["cell_id"])
        yield "nominal_gain_db", float(cells[0].get("tx_gain", 0))


def _read(pid: int, name: str, default_name: str) -> str:
    """Return the text of a config file, looked for as srsenb does: as named, in its home, then in /etc."""
    variables = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    homes = [variable.removeprefix("HOME=") for variable in variables if variable.startswith("HOME=")]
    folders = [f"{homes[0] if homes else '/root'}/.config/srsran", "/etc/srsran"]
    for path in (file_of(pid, each) for each in (name, *(f"{folder}/{default_name}" for folder in folders))):
        if path.is_file():
            if changed_since_start(pid, path):
                break
            with path.open(errors="replace") as file:
                return file.read(MAX_FILE_BYTES)
    raise FileNotFoundError(name)


def _cells(rr_conf: str) -> list[dict[str, str]]:
    """Return the settings of each cell in rr.conf's ``cell_list``, without those of its neighbour lists."""
    body = re.split(r"\bcell_list\s*[=:]\s*\(", _COMMENT.sub("", rr_conf), maxsplit=1)[1]
    cells: list[dict[str, str]] = []
    depth = 0
    for token in re.split(r"([(){}])", body):
        depth += (token in ("(", "{")) - (token in (")", "}"))
        if depth < 0:
            break
        if depth == 1 and token == "{":
            cells.append({})
        elif depth == 1:
            cells[-1].update(re.findall(r"(\w+)\s*[=:]\s*([-+.\w]+)", token))
    return cells


def _integer(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)
