"""What the watchdog does when the xApp has been killed or suspended: it lifts the caps in the journals.

The RIC routes every reply to the xApp's own port, so the watchdog sees none. It therefore leaves the journals
as they are, and the next xApp lifts the caps again and waits for the replies.
"""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import Journal
from ranwatt_xapp.e2.codec import quota
from ranwatt_xapp.e2.controls import FULL, control_frame
from ranwatt_xapp.e2.osc.sockets import RmrSender
from ranwatt_xapp.e2.steering import FATAL, KIND, read_target

_SPACING_S: Final = 0.005
"""The pause between two controls, which takes the place of the wait for a reply."""


def lift_caps(journals: Sequence[Journal], e2term: str, source: str) -> None:
    """Send each node the controls that restore its baseline, and say so on standard error.

    :param source: the xApp's RMR endpoint.
    """
    with contextlib.closing(RmrSender(e2term)) as sender:
        for journal in journals:
            try:
                record = journal.read().get(KIND, {})
                if "function" not in record or record["recipe"].get(FATAL):
                    continue  # It has no cap from this release, or its first control stopped it.
                for requestor, (header, message) in enumerate(_controls(record), start=1):
                    sender.send(
                        control_frame(journal.name, source, requestor, record["function"], header, message)
                    )
                    time.sleep(_SPACING_S)
                outcome = "was told to lift its cap on PRBs"
            except RanwattError as error:
                outcome = f"may still have a cap on PRBs: {error}"
            print(f"ranwatt: the xApp has died or is suspended; {journal.name} {outcome}", file=sys.stderr)
        sender.drain()


def _controls(record: Mapping[str, Any]) -> Iterator[tuple[bytes, bytes]]:
    target = read_target(record["recipe"])
    if target.method == "ccc":
        assert target.nci is not None
        yield quota.encode_ccc(target.nci, target.slice, FULL, FULL)
    for ue in record["ues"]:
        yield quota.encode_rc(ue, target.slice, FULL)
