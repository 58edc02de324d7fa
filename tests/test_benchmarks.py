"""Every benchmark still runs, at a size too small to measure anything."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "benchmarks"
SCRIPTS = [path for path in sorted(FOLDER.glob("*.py")) if "__main__" in path.read_text()]
SKIPPED = 77


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    """Shared, since most use one exported model."""
    return tmp_path_factory.mktemp("work")


@pytest.mark.slow
@pytest.mark.xdist_group("benchmarks")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_benchmark_reports_its_figures(script, work):
    tiny = {"GEARSHIFT_TINY": "1", "GEARSHIFT_WORK": str(work), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, script], env=os.environ | tiny, capture_output=True, text=True)
    if done.returncode == SKIPPED:
        pytest.skip(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stderr[-3000:]
    figures = [line[72:].partition("target:")[0] for line in done.stdout.splitlines() if len(line) > 72]
    assert any(re.search(r"\d", figure) for figure in figures), done.stdout
    assert not re.search(r"\bnan\b", done.stdout), done.stdout
