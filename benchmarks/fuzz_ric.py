"""Coverage-guided fuzzing of one of the E2 path's parsers. It needs ``pip install atheris``.

    python -m benchmarks.fuzz_ric e2ap -max_total_time=600

Any exception but WireError, an input that takes 5 s, or 256 MB of memory is a finding.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ranwatt_xapp", "ranwatt_sim"]):
    from ranwatt_xapp.e2.codec import WireError
    from tests.xapp.e2.codec.parsers import PARSERS

LIMITS = ["-timeout=5", "-rss_limit_mb=256", "-max_len=20000", "-print_final_stats=1"]


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in PARSERS:
        sys.exit(f"name one of: {', '.join(PARSERS)}")
    parse, seeds = PARSERS[sys.argv[1]]

    def attempt(data: bytes) -> None:
        with contextlib.suppress(WireError):
            parse(data)

    corpus = Path(tempfile.mkdtemp(prefix="ranwatt-corpus-"))  # It is kept, with any finding.
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)
    atheris.Setup([sys.argv[0], *LIMITS, f"-artifact_prefix={corpus}/", *sys.argv[2:], str(corpus)], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
