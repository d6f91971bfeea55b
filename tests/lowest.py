"""Print the lowest versions that pyproject.toml allows, as constraints for pip."""

import re
import sys
import tomllib
from pathlib import Path

# NumPy 2.0 and Numba 0.60 have no builds for later Pythons.
if sys.version_info[:2] not in [(3, 11), (3, 12)]:
    sys.exit(
        "The lowest versions install only on Python 3.11 or 3.12, and this is "
        f"{sys.version.split()[0]}. Run: make lowest PYTHON=python3.11"
    )

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for group in project["dependencies"], *project["optional-dependencies"].values():
    print(*(re.sub(r"(\[.*\])?>=", "==", requirement) for requirement in group), sep="\n")
