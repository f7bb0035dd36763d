"""The watchdog's task on the O-RAN SC RIC: lift the journalled PRB caps of a killed or suspended xApp.

The RIC routes every reply to the xApp's own port, so the watchdog sees none. It therefore leaves the journals
as they are, and the next xApp lifts the caps again and waits for the replies.
"""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import Journal
from ranwatt_xapp.e2.osc.rmr import control_frame
from ranwatt_xapp.e2.osc.rmr_sockets import RmrSender
from ranwatt_xapp.e2.steering import FATAL, KIND, read_target

_SPACING_S: Final = 0.005
"""Seconds between two of the watchdog's controls, which cannot be paced by their replies."""


def lift_caps(journals: Sequence[Journal], e2term: str, source: str) -> None:
    """Send each node the controls that restore its baseline, and say so on standard error.

    :param source: the xApp's RMR endpoint.
    """
    with contextlib.closing(RmrSender(e2term)) as sender:
        for journal in journals:
            try:
                record = journal.read().get(KIND, {})
                if "function" not in record or record["recipe"].get(FATAL):
                    continue  # The node has no cap from this release, or its first control crashed it.
                controls = read_target(record["recipe"]).lifting(record["function"], record["ues"])
                for requestor, control in enumerate(controls, start=1):
                    sender.send(control_frame(journal.name, source, requestor, control))
                    time.sleep(_SPACING_S)
                outcome = "was told to lift its cap on PRBs"
            except RanwattError as error:
                outcome = f"may still have a cap on PRBs: {error}"
            print(f"ranwatt: the xApp has died or is suspended; {journal.name} {outcome}", file=sys.stderr)
        sender.drain()
