import logging

import pytest


@pytest.fixture(autouse=True)
def _log_levels(caplog):
    """Some commands quieten the packages' loggers. ``caplog`` puts back the levels that it was given."""
    for package in ("ranwatt_common", "ranwatt_xapp", "ranwatt_agent"):
        caplog.set_level(logging.getLogger(package).level, package)
