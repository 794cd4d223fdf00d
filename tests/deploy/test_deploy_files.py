"""The recipes against their own schemas and tools."""

import json
import tomllib
from importlib.resources import files

import yaml
from recipes import DEPLOY, ROOT, TLS, require_modules, require_programs, run

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
POLICY, DASKJOB = yaml.safe_load_all((DEPLOY / "daskjob.yaml").read_text())
CRD = "operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


def instructions(name):
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line.split()[1:] for line in lines if line.startswith(name + " ")]


def closed(schema):
    """The schema with unknown fields forbidden: Kubernetes would drop a misspelt one."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def test_scripts_pass_shellcheck():
    require_programs("shellcheck")
    result = run(["shellcheck", *TLS.glob("*.sh")])
    assert result.returncode == 0, result.stdout


def test_image_does_not_run_as_root():
    (user,) = instructions("USER")[-1]
    assert int(user.split(":")[0]) > 0  # a number, so that Kubernetes can check runAsNonRoot


def test_image_is_given_what_the_package_is_built_from_and_no_more():
    copied = {
        ROOT / word for words in instructions("COPY") for word in words[:-1] if word[0] != "-"
    }
    ignored = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    sent = {path for line in ignored if line[0] == "!" for path in ROOT.glob(line[1:])}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = ["pyproject.toml", "daskclust", project["readme"], *project.get("license-files", [])]
    assert ignored[0] == "*"
    assert {ROOT / name for name in needed} <= copied <= sent


def test_compose_file_follows_the_specification():
    require_modules("check_jsonschema")
    import jsonschema

    schema = files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json"
    jsonschema.validate(COMPOSE, json.loads(schema.read_text()))


def test_compose_file_opens_no_port_on_the_host():
    assert set(COMPOSE["services"]) == {"scheduler", "worker", "job"}
    for service in COMPOSE["services"].values():
        assert not {"ports", "network_mode", "networks"} & set(service)


def test_daskjob_follows_the_operators_definition():
    require_modules("dask_kubernetes", "jsonschema")
    import jsonschema

    definition = yaml.load((files("dask_kubernetes") / CRD).read_text(), yaml.CSafeLoader)["spec"]
    (version,) = definition["versions"]
    assert DASKJOB["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert DASKJOB["kind"] == definition["names"]["kind"]
    jsonschema.validate(
        DASKJOB["spec"], closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )


def test_policy_and_addresses_match_what_the_operator_makes():
    require_modules("dask_kubernetes")
    from dask_kubernetes.operator.controller import controller as operator

    name = DASKJOB["metadata"]["name"]
    cluster = DASKJOB["spec"]["cluster"]["spec"]
    job = operator.build_job_pod_spec(name, name, "ns", DASKJOB["spec"]["job"]["spec"], {}, {})
    worker = operator.build_worker_deployment_spec(
        name, "ns", name, "1", cluster["worker"]["spec"], {}, {}
    )
    scheduler = operator.build_scheduler_deployment_spec(name, cluster["scheduler"]["spec"], {}, {})
    service = operator.build_scheduler_service_spec(name, cluster["scheduler"]["service"], {}, {})
    worker = worker["spec"]["template"]
    scheduler = scheduler["spec"]["template"]

    ours = {"podSelector": POLICY["spec"]["podSelector"]}
    assert POLICY["spec"]["ingress"] == [{"from": [ours]}]
    for pod in (job, worker, scheduler):
        assert ours["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()

    assert service["spec"]["type"] == "ClusterIP"
    assert service["spec"]["selector"].items() <= scheduler["metadata"]["labels"].items()
    (port,) = service["spec"]["ports"]
    for pod in (job, worker):
        assert (
            f"tls://{service['metadata']['name']}:{port['port']}"
            in pod["spec"]["containers"][0]["command"]
        )
