"""The built-in policies against the contract that plug-ins get."""

import unittest

import pytest

from ranwatt_common.errors import InputError
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Model, Settings
from ranwatt_xapp.testing import PolicyContract


class TestStructured(PolicyContract, unittest.TestCase):
    model = Model.STRUCTURED
    predicts_power = True


class TestPublished(PolicyContract, unittest.TestCase):
    model = Model.PUBLISHED
    goals = ("bp", "sbp")
    predicts_power = True


def test_a_configuration_is_refused_the_goal_that_the_paper_lacks():
    with pytest.raises(InputError, match="takes only --delta"):
        XAppConfig(defaults=CellConfig(settings=Settings(Model.PUBLISHED)))
