"""Checks the manifest against the schema that the Dask operator installs. Nothing here runs it."""

import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

from lexwalk.cli.parser import build_parser
from tests.launch.harness import CLUSTER_DIRECTORY

CHART_PATH = "operator/dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator"
CRD_PATH = Path(sys.prefix, CHART_PATH, "crds", "daskjob.yaml")


@pytest.fixture
def job():
    text = (CLUSTER_DIRECTORY / "kubernetes" / "daskjob.yaml").read_text()
    return yaml.safe_load(text.replace("JOB_NAME", "wiki"))


def forbid_unknown_fields(schema):
    """Kubernetes rejects or drops unknown fields, which JSON Schema allows by default."""
    for child in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        forbid_unknown_fields(child)
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema.setdefault("additionalProperties", False)
    return schema


def get_containers(job):
    cluster = job["spec"]["cluster"]["spec"]
    pods = (job["spec"]["job"], cluster["scheduler"], cluster["worker"])
    return [pod["spec"]["containers"][0] for pod in pods]


@pytest.mark.slow
@pytest.mark.skipif(not CRD_PATH.exists(), reason="`make test` fetches the operator's schema")
def test_manifest_matches_operator_schema(job):
    definition = yaml.safe_load(CRD_PATH.read_text())["spec"]
    (version,) = definition["versions"]
    assert job["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert job["kind"] == definition["names"]["kind"]
    validator = Draft4Validator(
        forbid_unknown_fields(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )
    validator.validate(job["spec"])
    get_containers(job)[2]["volumeMount"] = []
    assert not validator.is_valid(job["spec"])


def test_container_commands_are_valid_and_require_tls(job):
    driver, scheduler, worker = get_containers(job)
    assert build_parser().parse_args(driver["command"][1:]).scheduler == "tls://wiki-scheduler:8786"
    assert "--dashboard-address=127.0.0.1:8787" in scheduler["command"]
    module, _, name = worker["command"][-1].removeprefix("--worker-class=").rpartition(".")
    assert hasattr(import_module(module), name)
    tls_variable = {"name": "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "value": "True"}
    assert all(tls_variable in container["env"] for container in get_containers(job))
