"""Every list of dependencies agrees with `pyproject.toml`."""

import tomllib

import yaml
from packaging.requirements import Requirement

from lexwalk.extras import EXTRAS
from tests.install.commands import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
CONDA_NAMES = {"dask": "dask-core", "matplotlib": "matplotlib-base"}
PIP_ONLY_PACKAGES = {"icu4py", "python-calamine", "warcio"}


def test_extras_match_optional_dependencies():
    declared_extras = PROJECT["optional-dependencies"]
    assert EXTRAS.keys() == declared_extras.keys() - {"dev", "test"}
    for extra, libraries in EXTRAS.items():
        assert set(libraries) <= {Requirement(line).name for line in declared_extras[extra]}


def test_conda_environment_matches_base_and_report_dependencies():
    lines = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["report"]
    requirements = [r for r in map(Requirement, lines) if r.name not in PIP_ONLY_PACKAGES]
    expected_packages = {f"{CONDA_NAMES.get(r.name, r.name)}{r.specifier}" for r in requirements}
    *conda_packages, _ = yaml.safe_load((CHECKOUT / "environment.yml").read_text())["dependencies"]
    assert set(conda_packages) == expected_packages | {f"python{PROJECT['requires-python']}", "pip"}
