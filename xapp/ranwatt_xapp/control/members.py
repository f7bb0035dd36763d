"""Checks that some cells can form one site, and finds the settings that they share."""

import logging
from collections.abc import Iterable, Sequence

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_common.sites import check_site
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Model

log = logging.getLogger(__name__)


def site_config(config: XAppConfig, setups: Sequence[Setup]) -> CellConfig:
    """Return the goal and the settings of the site that these cells form.

    :raises InputError: if the cells cannot form one site.
    """
    site = setups[0].site
    if site is None:
        return config.cell(setups[0].cell_id)
    try:
        check_site(setups)
        if len(meters := {each.meter_id: each.cell_id for each in setups if each.meter_id}) > 1:
            (one, first), (other, second), *_ = meters.items()
            raise InputError(
                f"its cells share one meter, but {first!r} reads {one!r} and {second!r} reads {other!r}"
            )
        shared = config.site(site.site_id, [each.cell_id for each in setups])
        if len(setups) > 1 and shared.settings.model != Model.STRUCTURED:
            raise InputError(
                f"the model {str(shared.settings.model)!r} controls one cell, and only the model"
                f" {Model.STRUCTURED.value!r} controls several"
            )
    except InputError as error:
        raise InputError(f"site {site.site_id!r}: {error}") from None
    return shared


def with_absent(config: XAppConfig, attached: Sequence[Setup], absent: Iterable[Setup]) -> list[Setup]:
    """Return the attached cells' Setups, and those of the absent cells that still fit with them.

    An absent cell's Setup may be out of date, as when the user is changing the period of every cell in turn.
    """
    members = list(attached)
    for setup in absent:
        try:
            site_config(config, [*members, setup])
        except InputError as error:
            log.warning("cell %r is left out until it attaches again: %s", setup.cell_id, error)
        else:
            members.append(setup)
    return members
