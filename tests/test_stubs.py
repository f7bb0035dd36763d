import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def stubs(folder):
    return {path.name: path.read_text() for path in folder.glob("ranwatt_proto/*_pb2*.py*")}


def test_the_committed_stubs_are_those_of_the_proto_files(tmp_path):
    subprocess.run([ROOT / "scripts/generate-stubs", tmp_path], check=True)
    assert stubs(tmp_path), "nothing was generated"
    assert stubs(ROOT / "proto") == stubs(tmp_path), "the stubs are stale: run make stubs"
