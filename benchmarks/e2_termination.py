"""What the E2 termination costs: its time to start, its memory, and the delay that it adds to an indication.

    python -m benchmarks.e2_termination [--without-sctp]

The added delay is an indication's time from the node to the xApp's callback, less the time that the same
indication takes over a bare SCTP association in the same run. The nodes report in turn, evenly spaced.
"""

import argparse
import os
import queue
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranwatt_sim.ric import wire
from ranwatt_xapp.e2.codec import e2ap, kpm, setup
from ranwatt_xapp.e2.termination import process, sctp
from ranwatt_xapp.e2.termination.client import TerminationClient
from tests.xapp.e2.termination import unix_sctp

NAMES = ("DRB.UEThpDl", "DRB.UEThpUl", "RRU.PrbTotDl", "RRU.PrbTotUl")
MESSAGE = wire.encode_message({ue: kpm.MeasurementTable(((2e4, 2.4e3, 39, 9),), NAMES) for ue in range(8)})


def subscribed_nodes(address, xapp, count):
    """Connect and subscribe to so many nodes. Return each one's socket, indication and subscription."""
    nodes, function = [], e2ap.RanFunction(2, wire.KPM_OID, b"x")
    for index in range(count):
        nodes.append(node := sctp.connect(address))
        node.send(setup.encode_request(setup.NodeDescription((function,), b"\x00\xf1\x10", f"{index:022b}")))
        node.recv(1 << 16)
    with ThreadPoolExecutor() as pool:
        for name, node in zip(sorted(xapp.nodes()), nodes, strict=True):
            subscription = xapp.subscribe(name, 2, b"trigger", b"action")
            made, request = pool.submit(subscription.__enter__), e2ap.decode(node.recv(1 << 16))
            ids = request.requestor, request.instance, 2
            node.send(e2ap.encode(e2ap.SubscriptionReply(*ids, None, (0,))))
            made.result()
            yield node, e2ap.encode(e2ap.Indication(*ids, 0, bytes(9), MESSAGE)), subscription


def delay_ms(node, indication, arrivals):
    sent_s = time.perf_counter()
    node.send(indication)
    return 1000 * (arrivals.get() - sent_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=20, help="each node reports once a second")
    parser.add_argument("--without-sctp", action="store_true", help="put Unix sockets in SCTP's place")
    parser.add_argument("--port", type=int, default=46421, help="this and the next must be free")
    given, arrivals = parser.parse_args(), queue.SimpleQueue()

    began_s = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], check=True)
    python_s = time.perf_counter() - began_s
    with tempfile.TemporaryDirectory() as folder:
        if given.without_sctp:
            vars(sctp).update(unix_sctp.REPLACEMENTS)
            Path(folder, "sitecustomize.py").write_text(unix_sctp.SITECUSTOMIZE)
            os.environ["PYTHONPATH"] = os.pathsep.join([folder, *sys.path])
        address, bare_address = (f"127.0.0.1:{given.port + n}" for n in (0, 1))
        state, began_s = Path(folder), time.perf_counter()
        pid = process.ensure_running(state, process.E2Peers(address))
        print(f"start: {time.perf_counter() - began_s:.2f} s, where Python alone takes {python_s:.2f} s")
        xapp = TerminationClient(state, lambda *_: arrivals.put(time.perf_counter()), reply_s=30)
        nodes = list(subscribed_nodes(address, xapp, given.nodes))

        listener = sctp.listen(bare_address)
        bare, receiver = sctp.connect(bare_address), listener.accept()[0]

        def receive():
            while receiver.recv(1 << 16):
                arrivals.put(time.perf_counter())

        threading.Thread(target=receive, daemon=True).start()
        relayed_ms, bare_ms = [], []
        for node, indication, _ in given.seconds * nodes:
            relayed_ms.append(delay_ms(node, indication, arrivals))
            time.sleep(0.5 / given.nodes)
            bare_ms.append(delay_ms(bare, indication, arrivals))
            time.sleep(0.5 / given.nodes)
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        for node, _, _ in nodes:
            node.close()
        process.stop(state)
    print(f"memory: {peak_kb / 1000:.0f} MB at most, with {given.nodes} nodes")
    for name, index in (("median", 4), ("90th percentile", 8)):
        relayed, direct = (statistics.quantiles(each, n=10)[index] for each in (relayed_ms, bare_ms))
        print(f"{name} delay: {relayed:.2f} ms, bare {direct:.2f} ms, added {relayed - direct:.2f} ms")


if __name__ == "__main__":
    main()
