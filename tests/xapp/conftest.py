import contextlib
import shutil
from dataclasses import replace

import pytest

from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.control import Fleet, learner
from tests.xapp.control.sites import SiteRecorder
from tests.xapp.servers import Postgres
from tests.xapp.toys import Recorder, Stream, alone


@pytest.fixture
def closing():
    """Return a function that has its argument closed after the test, last first."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def policies(monkeypatch):
    """Give every cell a ``Recorder``, and return the list that they are added to."""
    made = []

    def make(*arguments):
        made.append(Recorder(*arguments))
        return made[-1]

    monkeypatch.setattr(learner, "make_site_policy", alone(make))
    monkeypatch.setattr("ranwatt_xapp.app.make_policy", Recorder)
    return made


@pytest.fixture
def site_policies(policies, monkeypatch):
    """Give every site a ``SiteRecorder``, and return the list that they are added to."""
    made = []

    def make(*arguments):
        made.append(SiteRecorder(*arguments))
        return made[-1]

    monkeypatch.setattr(learner, "make_site_policy", make)
    return made


@pytest.fixture(scope="session")
def postgres():
    if not shutil.which("initdb"):
        pytest.fail("needs PostgreSQL: run scripts/install-test-servers .tools")
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture
def config(tmp_path):
    return XAppConfig(state=tmp_path / "state", listen="127.0.0.1:0", metrics=None)


@pytest.fixture(params=["sqlite", "postgresql"])
def either_store(request, config):
    """The settings that choose each kind of store."""
    return {"database": request.getfixturevalue("postgres").emptied()} if request.param != "sqlite" else {}


@pytest.fixture
def open_fleet(config, policies, closing):
    return lambda cell=None, **changes: closing(
        Fleet(replace(config, defaults=cell or CellConfig(), **changes))
    )


@pytest.fixture
def open_xapp(config, policies, closing):
    return lambda cell=None, **changes: closing(
        XApp(replace(config, defaults=cell or CellConfig(), **changes))
    )


@pytest.fixture
def connect(closing):
    return lambda server, tls=None: closing(Stream(server.address, tls))
