"""Looks up the settings of a srsRAN Project or OCUDU gNB, in its YAML files and on its command line."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self, TypeVar

import yaml

from ranwatt_agent.node.stack_config.files import ConfigFile, check_spelling
from ranwatt_common.errors import InputError

_SECTIONS: Final = {
    path.rpartition(".")[2]: path.split(".")
    for path in (
        *("ru_sdr", "ru_ofh", "ru_dummy", "expert_phy", "expert_execution.threads.main_pool"),
        *("remote_control", "metrics", "metrics.layers", "metrics.periodicity", "test_mode.test_ue", "cu_cp"),
        *("cell_cfg", "cell_cfg.pdsch", "cell_cfg.pusch", "cell_cfg.srs", "cell_cfg.pdcch.dedicated"),
        *("cell_cfg.tdd_ul_dl_cfg", "cell_cfg.tdd_ul_dl_cfg.pattern2", "cell_cfg.pdcch.common"),
    )
}
"""The path in the YAML of each section that ranwatt reads, by the word that opens it on a command line."""
_FLAGS: Final = {
    **dict.fromkeys(("true", "on", "yes", "enable", "t", "y", "1"), True),
    **dict.fromkeys(("false", "off", "no", "disable", "f", "n", "0"), False),
}
_MAX_ENTRIES: Final = 64
"""The longest list that is read. A gNB runs at most 32 cells."""
_NULL: Final = "tag:yaml.org,2002:null"

Choice = TypeVar("Choice", bound=str)


@dataclass(frozen=True, slots=True)
class Section:
    """A section of a gNB's config. Its methods take a dotted path, such as ``pdsch.mcs_table``.

    The gNB takes the first value that it meets for a setting, and merges sections that occur twice. So a
    section is a stack of YAML mappings, of which the first to hold a setting wins.
    """

    layers: tuple[yaml.Node, ...]
    source: str
    """The names of the files, for messages."""

    def __getitem__(self, path: str) -> Self:
        """Return the section at ``path``, which is empty if the config lacks it."""
        layers = self.layers
        for name in path.split("."):
            items = [item for layer in layers if isinstance(layer, yaml.MappingNode) for item in layer.value]
            check_spelling(name, (key.value for key, _ in items if key.id == "scalar"), self.source)
            layers = tuple(dict.fromkeys(value for key, value in items if key.value == name))
        return replace(self, layers=layers)

    def __contains__(self, path: str) -> bool:
        return bool(self[path].layers)

    def over(self, *others: Self) -> Self:
        """Return this section, with what it lacks taken from ``others``."""
        return replace(self, layers=tuple(layer for each in (self, *others) for layer in each.layers))

    def entries(self, path: str) -> list[Self]:
        """Return the entries of a list. Lists are not merged: the first one wins whole."""
        node = self._value(path)
        if node and not isinstance(node, yaml.SequenceNode):
            raise InputError(f"{self.source}: {path} must be a list in a file, whose entries start with -")
        if node and len(node.value) > _MAX_ENTRIES:
            raise InputError(f"{self.source}: {path} has over {_MAX_ENTRIES} entries")
        return [replace(self, layers=(entry,)) for entry in (node.value if node else ())]

    def text(self, path: str) -> str | None:
        """Return a setting as it is written, or ``None`` if it is absent, empty or ``auto``."""
        node = self._value(path)
        if node and not isinstance(node, yaml.ScalarNode):
            raise InputError(f"{self.source}: {path} must be one value, and not a list or a section")
        return None if node is None or node.value in ("", "auto") else str(node.value).strip()

    def integer(self, path: str, default: int) -> int:
        """Return a whole number. As in the gNB, ``0x`` starts a hexadecimal one, and ``0`` an octal one."""
        text = self._matching(path, r"\+?(0[xX][0-9a-fA-F]{1,9}|0[0-7]{0,9}|[1-9]\d{0,9})", "a whole number")
        return default if text is None else int(re.sub(r"^0(?=\d)", "0o", text), 0)

    def number(self, path: str, default: float) -> float:
        """Return a decimal number. A unit after it is ignored."""
        text = self._matching(path, r"([-+]?\d{1,9}(?:\.\d*)?(?:[eE][-+]?\d{1,2})?) ?[a-zA-Z]*", "a number")
        return default if text is None else float(text)

    def flag(self, path: str, default: bool) -> bool:
        text = self._matching(path, f"(?i:({'|'.join(_FLAGS)}))", "true or false")
        return default if text is None else _FLAGS[text.lower()]

    def choice(self, path: str, choices: Collection[Choice], default: Choice) -> Choice:
        text = self._matching(path, f"(?i:({'|'.join(choices)}))", " or ".join(choices))
        return default if text is None else next(each for each in choices if each == text.lower())

    def _value(self, path: str) -> yaml.Node | None:
        return next((node for node in self[path].layers if node.tag != _NULL), None)

    def _matching(self, path: str, pattern: str, expected: str) -> str | None:
        if (text := self.text(path)) is None:
            return None
        if not (match := re.fullmatch(pattern, text, re.ASCII)):
            raise InputError(f"{self.source}: {path} is not {expected}, but {text[:40]!r}")
        return match[1]


def gnb_settings(files: Sequence[ConfigFile], arguments: Sequence[str] = ()) -> Section:
    """Return a gNB's whole config.

    :param files: in the order of the gNB's ``-c`` options. A later file overrules an earlier one.
    :param arguments: the gNB's command line, which overrules the files.
    """
    documents = [document for file in reversed(files) if (document := _document(file))]
    return Section((_command_line(arguments), *documents), " and ".join(str(file.path) for file in files))


def config_files(arguments: Sequence[str]) -> list[str]:
    """Return the files that a gNB's command line names with ``-c``, of which one may name several."""
    files, listing = [], False
    for argument in arguments:
        if argument.startswith("-c"):
            files += [argument[2:]] if argument[2:] else []
            listing = True
        elif argument.startswith("-") or (files and argument.isidentifier()):  # A section, such as ru_sdr.
            listing = False
        elif listing:
            files.append(argument)
    return files


def _command_line(arguments: Sequence[str]) -> yaml.Node:
    """Return a command line's settings as YAML. In it, a bare word opens a section for the next options."""
    root: dict[str, Any] = {}
    section, words = root, iter(arguments)
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            *path, key = name.split(".")
            _descend(section, path)[key] = value if equals else next(words, "")
        elif word in _SECTIONS:
            section = _descend(root, _SECTIONS[word])
        elif word.isidentifier():
            section = _descend(section, [word])
    return yaml.representer.SafeRepresenter().represent_data(root)


def _descend(section: dict[str, Any], path: Sequence[str]) -> dict[str, Any]:
    for name in path:
        if not isinstance(section.get(name), dict):
            section[name] = {}
        section = section[name]
    return section


def _document(file: ConfigFile) -> yaml.Node | None:
    try:
        # The gNB's parser takes a tab after a value, which PyYAML does not.
        return next(yaml.compose_all(file.text.expandtabs(), yaml.SafeLoader), None)
    except yaml.MarkedYAMLError as error:
        line = f", at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{file.path} is not YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file.path} is not YAML: {' '.join(str(error).split())}") from None
