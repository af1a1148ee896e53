"""`make reference`: rewrite every file that is generated from the code."""

import subprocess
import sys

from tests.helpers.reference import CONSTRUCTORS, PAGES, parameters

for path, page in PAGES.items():
    path.write_text(page(), "utf-8")
CONSTRUCTORS.write_text(parameters.constructors(), "utf-8")
subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", CONSTRUCTORS], check=True)
