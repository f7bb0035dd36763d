import os
import subprocess
from pathlib import Path

import pytest

from ranwatt_agent.profiler.counters.marks import (
    INCLUDE_DIR,
    SLOTS,
    VARIABLE,
    MarksLostError,
    new_ring,
    ring_of,
)


def mark(workload, path, *arguments):
    subprocess.run([workload, *map(str, arguments)], env={**os.environ, VARIABLE: str(path)}, check=True)


def test_marks_survive_the_rings_end(workload):
    with new_ring() as marks:
        mark(workload, marks.path, "flood", SLOTS - 2)
        assert len(marks.drain()) == SLOTS - 2
        mark(workload, marks.path, "tick", 5)
        assert [end - begin for begin, end in marks.drain()] == [1000, 1001, 1002, 1003, 1004]
        assert marks.drain() == []


def test_a_lapped_ring_is_an_error_not_a_gap(workload):
    with new_ring() as marks:
        mark(workload, marks.path, "flood", SLOTS + 1)
        with pytest.raises(MarksLostError):
            marks.drain()


def test_the_header_leaves_another_file_alone(workload, tmp_path):
    (tmp_path / "notes").write_text("precious")
    mark(workload, tmp_path / "notes", "flood", 3)
    assert (tmp_path / "notes").read_text() == "precious"


@pytest.mark.parametrize("flags", [["-xc", "-std=c99", "-D_POSIX_C_SOURCE=200809L"], ["-xc", "-std=gnu17"]])
def test_the_header_compiles_without_warnings(flags):
    command = ["cc", *flags, "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", f"-I{INCLUDE_DIR}"]
    result = subprocess.run(
        [*command, "-fsyntax-only", "-"], input='#include "ranwatt.h"', capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_process_whose_marks_are_private_is_still_watched(monkeypatch, caplog):
    def refuse(path):
        raise PermissionError(path)

    monkeypatch.setattr(Path, "read_bytes", refuse)  # Root ignores file modes.
    with ring_of(os.getpid()) as marks:
        assert marks is None
    assert "CAP_SYS_PTRACE" in caplog.text
