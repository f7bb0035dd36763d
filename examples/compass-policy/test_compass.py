import unittest

from ranwatt_xapp.testing import PolicyContract


class TestCompassSearch(PolicyContract, unittest.TestCase):
    model = "compass"
    goals = ("bp",)
