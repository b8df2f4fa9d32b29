"""The lock that `.ci/lowest` installs."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.server import ROOT


def test_every_dependency_has_a_floor_and_is_locked_at_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "requirements" / "lowest.txt").read_text(), re.MULTILINE)
    floors = {
        canonicalize_name(needed.name): [Version(bound.version) for bound in needed.specifier if bound.operator == ">="]
        for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dask"])
    }
    assert floors == {name: [Version(pin) for pinned, pin in pins if pinned == name] for name in floors}
