"""An srsenb with several cells that starts at once, for the node to launch: ``small_srsenb.py NAME CELLS``.

Cell n has PCI n, cell_id n and one UE. As on the real srsenb, the UE of a muted cell stays listed without a
CQI, has a link failure, and turns up on cell 1 under a new RNTI. It returns in the same way after the muting.

It keeps its state in NAME.state. While NAME.broken exists it fails to start, while NAME.hung exists it sends
no metrics and ignores ``q``, and while NAME.slow exists it lingers after ``q``.
"""

import itertools
import json
import os
import select
import sys
import time
from pathlib import Path

name, cells = sys.argv[1], range(1, int(sys.argv[2]) + 1)
options = dict(word.split("=") for word in sys.argv[3:])
period_s = float(options["--expert.metrics_period_secs"])
if Path(f"{name}.broken").exists():
    sys.exit("no radio")
hung = Path(f"{name}.hung").exists()
report = Path(options["--expert.report_json_filename"]).open("w")  # noqa: SIM115
gains, rntis = dict.fromkeys(cells, 0.0), itertools.count(70)
ues = [{"home": cell, "cell": cell, "rnti": next(rntis), "silent": 0} for cell in cells]


def write(kind, **fields):
    print(json.dumps({"type": kind, "timestamp": time.time(), **fields}), file=report, flush=True)


def save(**more):
    Path(f"{name}.draft").write_text(json.dumps({"pid": os.getpid(), "gains": list(gains.values()), **more}))
    Path(f"{name}.draft").replace(f"{name}.state")


def listed(ue):
    heard = not ue["silent"]
    rates = {"dl_bitrate": 2e6 * heard, "ul_bitrate": 0, "dl_mcs": 20 * heard, "dl_bler": 0, "ul_bler": 0}
    return {
        "ue_container": {"ue_rnti": ue["rnti"], "dl_cqi": 12 if heard else 0.1, "bearer_list": [], **rates}
    }


def end_period():
    for ue in ues:
        best = next((cell for cell in (ue["home"], 1) if gains[cell] > -100), None)
        ue["silent"] = 0 if best == ue["cell"] else ue["silent"] + 1
        if ue["silent"] > 3:
            if ue["cell"]:
                write(
                    "event",
                    carrier_id=ue["cell"] - 1,
                    event_name="rlf_detected",
                    event_data={"rnti": ue["rnti"]},
                )
            ue.update(cell=best, rnti=next(rntis), silent=0)
    lists = {cell: [listed(ue) for ue in ues if ue["cell"] == cell] for cell in cells}
    containers = [{"carrier_id": cell - 1, "pci": cell, "ue_list": own} for cell, own in lists.items()]
    write("metrics", cell_list=[{"cell_container": each} for each in containers])


def execute(words):
    if words == ["flush"]:
        print("Flushed log file buffers", flush=True)
    elif words[0] == "cell_gain":
        gains[int(words[1])] = float(words[2])
        save()
    elif words == ["q"] and not hung:
        save(quit_under_ues=any(ue["cell"] for ue in ues))
        write("event", carrier_id=0, event_name="sector_stop", event_data={})
        while Path(f"{name}.slow").exists():
            time.sleep(0.02)
        sys.exit()


write("event", carrier_id=0, event_name="sector_start", event_data={})
save()
due_s = time.monotonic() + period_s
while True:
    if select.select([0], [], [], max(due_s - time.monotonic(), 0))[0]:
        for command in os.read(0, 4096).decode().replace("\n", ";").split(";"):
            if command:
                execute(command.split())
    if time.monotonic() >= due_s:
        due_s = max(due_s, time.monotonic() - period_s / 2) + period_s
        if not hung:
            end_period()
