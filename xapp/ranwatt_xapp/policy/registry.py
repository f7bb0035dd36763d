"""Finds a policy by name: a built-in policy, or one that an installed package offers."""

from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Final, TypeAlias

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_common.sites import check_site
from ranwatt_xapp.policy.adapters import AsCellPolicy, AsSitePolicy
from ranwatt_xapp.policy.base import Policy, SitePolicy
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.settings import Model, Settings

GROUP: Final = "ranwatt.policies"

PolicyFactory: TypeAlias = Callable[[Setup, Goal, Settings], Policy]
"""The class or function that a plug-in's entry point names. It raises InputError for an unsupported goal."""

# These are imported on first use, so that a command that only names a goal does not load torch.
_BUILT_IN: Final[dict[str, EntryPoint]] = {
    Model.STRUCTURED: EntryPoint(Model.STRUCTURED, "ranwatt_xapp.policy.structured:StructuredPolicy", GROUP),
    Model.PUBLISHED: EntryPoint(Model.PUBLISHED, "ranwatt_xapp.policy.published:PublishedPolicy", GROUP),
}
_INTERFACE: Final = ("goal", "observe", "recall", "decide")


def find_policy(name: str) -> EntryPoint:
    """Return a policy's entry point without importing it. A built-in policy wins over a package's.

    :raises InputError: if no installed package offers the policy, or several do.
    """
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    offered = entry_points(group=GROUP)
    found = {entry.value: entry for entry in offered.select(name=name)}
    if not found:
        names = ", ".join(dict.fromkeys([*_BUILT_IN, *sorted(offered.names)]))
        raise InputError(f"there is no model {name!r}; choose from {names}, or install its package")
    if len(found) > 1:
        raise InputError(f"the model {name!r} is both {' and '.join(sorted(found))}; uninstall one")
    return found.popitem()[1]


def make_policy(setup: Setup, goal: Goal, settings: Settings | None = None) -> Policy:
    """Return a policy for the cell that ``setup`` declares, with nothing learned yet.

    :raises InputError: if the model is unknown, broken, or cannot pursue ``goal``.
    """
    settings = settings or Settings()
    if settings.model == Model.STRUCTURED:
        return AsCellPolicy(setup, make_site_policy([setup], goal, settings))
    entry = find_policy(settings.model)
    who = f"the model {entry.name!r} ({entry.value})"
    try:
        factory: PolicyFactory = entry.load()
        policy = factory(setup, goal, settings)
    except (Exception, SystemExit) as error:  # A package may well exit when it misses a library.
        if isinstance(error, InputError) or entry.name in _BUILT_IN:
            raise
        raise InputError(f"{who} cannot start: {type(error).__name__}: {error}") from error
    if lacking := [name for name in _INTERFACE if not hasattr(policy, name)]:
        raise InputError(f"{who} does not implement Policy: it lacks {', '.join(lacking)}")
    return policy


def make_site_policy(setups: Sequence[Setup], goal: Goal, settings: Settings | None = None) -> SitePolicy:
    """Return a policy for the cells of one site, with nothing learned yet.

    :raises InputError: as :func:`make_policy` does, and if the cells cannot form a site under that model.
    """
    check_site(setups)
    settings = settings or Settings()
    if settings.model == Model.STRUCTURED:
        policy: SitePolicy = find_policy(settings.model).load()(setups, goal, settings)
        return policy
    if len(setups) > 1:
        raise InputError(f"the model {settings.model!r} controls one cell, and this site has {len(setups)}")
    return AsSitePolicy(setups[0], make_policy(setups[0], goal, settings))
