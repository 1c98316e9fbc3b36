import gc
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    DO_NOT_TRACK="1",
    SCARF_NO_ANALYTICS="true",
    DAFT_ANALYTICS_ENABLED="0",
    SVT_LOG="0",
    DAFT_PROGRESS_BAR="0",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    DAFT_MCAP_PLANS="off",  # Tests count requests. Those of the plan cache give it a folder of their own.
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spares each full garbage collection a pass over all that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_frame_cache(tmp_path_factory):
    """No test, and no process that one starts, uses the user's cache."""
    os.environ["DAFT_MCAP_CACHE"] = str(tmp_path_factory.mktemp("frame cache"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real recordings, footage and datasets, which is not part of the repository."""
    folder = Path(os.environ.get("DAFT_MCAP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"real data is absent from {folder}; set DAFT_MCAP_DATA")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program, so a skip there is a fault, unless it is for a GPU or for the real data."""
    report = yield
    if os.environ.get("CI") and report.skipped and not re.search("GPU|CUDA|real data is absent", str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
