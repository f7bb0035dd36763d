import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Set before NumPy loads, and inherited by every command that a test starts.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"

# Keep the tests away from the developer's own database, journal and caches.
for _name in [name for name in os.environ if name.startswith("RANWATT_")]:
    del os.environ[_name]
_SCRATCH = tempfile.TemporaryDirectory(prefix="ranwatt-tests-", ignore_cleanup_errors=True)
for _name in ("RANWATT_JOURNAL_DIR", "MPLCONFIGDIR", "TORCHINDUCTOR_CACHE_DIR"):
    os.environ[_name] = str(Path(_SCRATCH.name, _name.lower()))

ROOT = Path(__file__).parents[1]
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / ".tools/bin"), os.environ["PATH"]]
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_unconfigure():
    _SCRATCH.cleanup()


@pytest.fixture(scope="session")
def shared_data():
    """Other people's measurements, which are not distributed with the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public measurements in ../shared/data")
    return folder
