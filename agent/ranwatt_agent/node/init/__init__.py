"""Drafts a node's config from the base station's own config files, for ``ranwatt-agent init``."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.init.draft import Draft
from ranwatt_agent.node.init.gnb import draft_for_gnb
from ranwatt_agent.node.init.srsenb import draft_for_srsenb
from ranwatt_agent.node.site_config import cells_from
from ranwatt_agent.node.stack_config.files import read_file
from ranwatt_agent.node.stack_config.gnb_yaml import config_files
from ranwatt_common.errors import InputError


def draft_config(words: Sequence[str], release: str | None, machine: Machine) -> Draft:
    """Return the draft of a node's config, which is checked to load.

    :param words: the stack's config files, and then any settings on the stack's command line.
    :param release: a gNB's release, if the user knows it.
    :raises InputError: naming the file or the setting that is unusable.
    """
    if not (names := config_files(["-c", *words])):
        raise InputError("name the stack's config file before its options")
    first, *others = files = [read_file(Path(name)) for name in names]
    if re.search(r"^[ \t]*\[enb(_files)?\]", first.text, re.MULTILINE | re.IGNORECASE):
        if others:
            raise InputError(f"name only {first.path}: `init` finds the files that its [enb_files] names")
        draft = draft_for_srsenb(first, words[1:], machine)
    elif first.path.suffix == ".conf":
        raise InputError(f"{first.path} has no [enb] section, so it is not the enb.conf of srsRAN 4G")
    else:
        draft = draft_for_gnb(files, words, release, machine)
    draft.ask("With the stack running, check this config: ranwatt-agent doctor --config node.toml")
    try:
        cells_from(tomllib.loads(draft.toml()), Path("node.toml"))
    except InputError as error:
        raise InputError(f"{first.path} gives a setting that a node would refuse. {error}") from None
    return draft
