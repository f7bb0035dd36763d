"""A gNB gets its PRBs back when the xApp's process is killed or suspended."""

import json
import signal
import sys

import pytest

from tests.xapp.e2.conftest import NODE, both_methods
from tests.xapp.servers import Served
from tests.xapp.toys import eventually

SERVE_A_POLICY_THAT_CAPS = """
from dataclasses import replace
from ranwatt_xapp import app, cli
from ranwatt_xapp.control import learner
from tests.xapp.toys import Recorder, alone

class Capping(Recorder):
    def decide(self):
        baseline = self.setup.uncontrolled
        capped = replace(baseline, dl_airtime=0.3, ul_airtime=0.3)
        return replace(self.decision, action=capped, fallback=baseline)

app.make_policy, learner.make_site_policy = Capping, alone(Capping)
cli.main()
"""


@pytest.fixture
def capped(open_rig, closing, tmp_path, method):
    """Return a rig whose gNB has been capped by an xApp in another process, and that process."""
    rig = open_rig(None)
    settings = rig.ric.settings() | {"poll_s": 0.02, "reply_s": 60, "silence_s": 120}
    settings["nodes"][NODE] |= method
    (tmp_path / "ric.json").write_text(json.dumps({"controls": settings}))
    options = "--ric", tmp_path / "ric.json", "--state", tmp_path / "state"
    served = closing(Served(*options, program=(sys.executable, "-c", SERVE_A_POLICY_THAT_CAPS))).wait()
    rig.run_until(lambda: rig.gnb.share == 0.3)
    return rig, served


def uncapped(gnb):
    return gnb.shares.most == 100 and set(gnb.ue_percents.values()) == {100}


@both_methods
def test_a_killed_xapp_s_cap_is_lifted(capped):
    rig, served = capped
    rig.gnb.reattach_ues()  # The UEs come back under other ids, and are capped under those.
    rig.run_until(lambda: rig.gnb.share == 0.3)
    served.kill()
    eventually(lambda: uncapped(rig.gnb), timeout_s=30)
    eventually(lambda: f"{NODE} was told to lift its cap" in served.log)


@pytest.mark.parametrize("method", [{}], ids=["rc"])
def test_a_suspended_xapp_s_cap_is_lifted_and_set_again_when_it_goes_on(capped):
    rig, served = capped
    served.process.send_signal(signal.SIGSTOP)
    eventually(lambda: uncapped(rig.gnb), timeout_s=30)
    served.process.send_signal(signal.SIGCONT)
    rig.run_until(lambda: rig.gnb.share == 0.3)
    served.process.terminate()
    assert (served.process.wait(60), uncapped(rig.gnb)) == (0, True)
