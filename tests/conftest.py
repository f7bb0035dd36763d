import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Set before NumPy loads, and inherited by every command that a test starts.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"

ROOT = Path(__file__).parents[1]
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / ".tools/bin"), os.environ["PATH"]]
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Other people's measurements, which are not distributed with the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public measurements in ../shared/data")
    return folder
