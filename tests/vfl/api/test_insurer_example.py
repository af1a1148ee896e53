import re
from pathlib import Path

import pytest

from tests.helpers.processes import run_python


@pytest.mark.slow
def test_the_insurers_premiums_rank_and_total_the_costs(tmp_path):
    done = run_python(Path(__file__).parents[3] / "examples" / "insurer.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "moved far" not in done.stderr and "intercept" not in done.stderr
    assert float(re.search(r"hard_brakes +(\S+)", done.stdout)[1]) == pytest.approx(0.3, abs=0.07)
    costs = [float(cost) for cost in re.findall(r"^[1-4] +\S+ +(\S+)$", done.stdout, re.M)]
    assert len(costs) == 4 and costs[3] > 2 * costs[0]
    assert float(done.stdout.split()[-1]) == pytest.approx(1, abs=0.2)
