"""What an operator has changed at run time, with ``goal``, ``pause``, ``resume``, ``sleep`` and ``wake``."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ranwatt_common.errors import InputError
from ranwatt_xapp import config
from ranwatt_xapp.config import CellConfig, GoalSpec
from ranwatt_xapp.policy import Goal


@dataclass(frozen=True, slots=True)
class SleepOrder:
    """An operator's order that a cell be awake or asleep. Without ``until_unix_ms`` it has no end."""

    awake: bool
    until_unix_ms: int | None = None

    def holds_at(self, unix_ms: int) -> bool:
        return self.until_unix_ms is None or unix_ms < self.until_unix_ms


@dataclass(frozen=True, slots=True)
class Overrides:
    """An operator's changes to a site or a cell, as the store holds them. Only a cell has a ``sleep_order``.

    :param goal: the whole goal after the latest change, with the settings that the operator named under the
        key ``changes``. Those are applied to the present configuration, so a cap that is configured later
        takes effect. The whole goal is used only if ``changes`` is absent, or is no longer valid.
    """

    goal: Mapping[str, Any] | None = None
    paused: bool = False
    sleep_order: SleepOrder | None = None

    @classmethod
    def of_row(cls, row: Mapping[Any, Any]) -> Self:
        order = row.get("sleep_order")
        return cls(row.get("goal") or None, bool(row.get("paused")), SleepOrder(**order) if order else None)

    def goal_in_force(self, configured: CellConfig) -> Goal:
        """Return the configured goal with the operator's changes applied."""
        return self._resolve(configured)[0]

    def goal_to_store(self, change: GoalSpec, configured: CellConfig) -> dict[str, Any]:
        """Return the new value of :attr:`goal`, with one more change. An invalid goal raises InputError."""
        before, earlier = self._resolve(configured)
        policy, unset = change.policy_after(before), set(change.unset or ())
        changes = {k: v for k, v in earlier.items() if config.is_valid_under(k, policy) and k not in unset}
        changes |= change.given
        changes["unset"] = sorted(unset | set(earlier.get("unset", ())) - change.given.keys())
        if change.policy or "policy" in changes or policy != before.name:
            changes["policy"] = policy
        return config.goal_values(_apply(changes, configured)) | {"changes": changes}

    def _resolve(self, configured: CellConfig) -> tuple[Goal, Mapping[str, Any]]:
        """Return the goal in force, and the changes that turn the configured goal into that goal."""
        if self.goal is None:
            return configured.goal, {}
        whole = dict(self.goal)
        if changes := whole.pop("changes", None):
            with contextlib.suppress(InputError):
                return _apply(changes, configured), changes
        goal = config.make_goal(whole)
        explicit = config.explicit_settings(goal)
        return goal, {"policy": goal.name, **explicit, "unset": sorted(config.goal_keys() - explicit.keys())}


def _apply(changes: Mapping[str, Any], configured: CellConfig) -> Goal:
    goal = config.make_goal(changes, configured)
    configured.settings.check(goal)
    return goal
