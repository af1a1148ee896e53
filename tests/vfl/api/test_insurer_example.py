import re
from pathlib import Path

import pytest

from tests.helpers.processes import run_python


@pytest.mark.slow
def test_the_insurers_premiums_rank_and_total_the_costs(tmp_path):
    source = (Path(__file__).parents[3] / "examples" / "insurer.py").read_text()
    # At full size, the GLM's encryption would take most of the time.
    small_key = "arbiter=False, key_bits=512, insecure_small_key=True"
    script = tmp_path / "insurer.py"
    script.write_text(source.replace("arbiter=False", small_key))
    done = run_python(script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "moved far" not in done.stderr and "intercept" not in done.stderr
    assert float(re.search(r"hard_brakes +(\S+)", done.stdout)[1]) == pytest.approx(0.3, abs=0.1)
    costs = [float(cost) for cost in re.findall(r"^[1-4] +\S+ +(\S+)$", done.stdout, re.M)]
    assert len(costs) == 4 and costs[3] > 2 * costs[0]
    assert float(done.stdout.split()[-1]) == pytest.approx(1, abs=0.2)
