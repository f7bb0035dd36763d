"""Adds to the agent's wheel and source archive what it shares with the xApp."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHARED = ("common/ranwatt_common", "proto/ranwatt_proto")


class AddShared(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        for package in map(Path, SHARED):
            if not (root / package.name).exists():  # A source archive holds it already.
                build_data["force_include"][str(root.parent / package)] = package.name
