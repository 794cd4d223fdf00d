"""The recipes against their own schemas and tools."""

import json
import re
import sys
import tomllib
from importlib.metadata import distribution
from importlib.resources import files

import yaml
from packaging.requirements import Requirement
from recipes import DEPLOY, ROOT, TLS, require, require_modules, require_programs, run

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
POLICY, VOLUME_CLAIM, DASKJOB = yaml.safe_load_all((DEPLOY / "daskjob.yaml").read_text())
CRD = "operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Every Debian image has these, since apt needs them: glibc, the C++ runtime and zlib.
IN_BASE_IMAGE = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|stdc\+\+|gcc_s|z))\.so\.\d+")
DEBIAN_PACKAGES = {"libexpat.so.1": "libexpat1"}
# Numba loads these only for parallel kernels, of which there are none.
NEVER_LOADED = ("tbbpool.", "omppool.")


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
    needed = ["pyproject.toml", "daskclust", PROJECT["readme"], *PROJECT.get("license-files", [])]
    assert ignored[0] == "*"
    assert {ROOT / name for name in needed} <= copied <= sent


def installed_with_all_extras():
    """The distributions that the image installs, as this environment has them."""
    wanted = list(PROJECT["dependencies"])
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra != "all":
            wanted += requirements
    waiting = [Requirement(text) for text in wanted]
    distributions = {}
    while waiting:
        requirement = waiting.pop()
        key = (requirement.name, frozenset(requirement.extras))
        if key in distributions:
            continue
        distributions[key] = distribution(requirement.name)
        extras = [{"extra": name} for name in ["", *requirement.extras]]
        for needed in map(Requirement, distributions[key].requires or []):
            if needed.marker is None or any(map(needed.marker.evaluate, extras)):
                waiting.append(needed)
    return distributions.values()


def test_image_has_the_system_libraries_that_its_wheels_need():
    require(sys.platform == "linux", "Linux")
    require_programs("readelf")
    require_modules("rioxarray", "anndata", "flowio", "deltalake", "duckdb", "polars", "s3fs")
    libraries = {
        file.locate()
        for installed in installed_with_all_extras()
        for file in installed.files
        if ".so" in file.suffixes and not file.name.startswith(NEVER_LOADED)
    }
    sections = run(["readelf", "--dynamic", *libraries], check=True).stdout
    needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", sections))
    from_system = needed - {library.name for library in libraries}
    assert "libc.so.6" in from_system

    (install,) = (words for words in instructions("RUN") if "apt-get" in words)
    for name in from_system:
        assert IN_BASE_IMAGE.fullmatch(name) or DEBIAN_PACKAGES.get(name) in install, name


def test_compose_job_and_workers_share_the_temporary_folder():
    job = COMPOSE["services"]["job"]
    folder = job["environment"]["DASK_DASKCLUST__TEMP_DIR"]
    (volume,) = (volume for volume in job["volumes"] if volume["target"] == folder)
    assert not volume.get("read_only")
    assert volume in COMPOSE["services"]["worker"]["volumes"]


def test_daskjob_job_and_workers_share_the_temporary_folder():
    job = DASKJOB["spec"]["job"]["spec"]
    worker = DASKJOB["spec"]["cluster"]["spec"]["worker"]["spec"]
    variables = {variable["name"]: variable["value"] for variable in job["containers"][0]["env"]}
    for pod in (job, worker):
        mounts = {mount["mountPath"]: mount for mount in pod["containers"][0]["volumeMounts"]}
        mount = mounts[variables["DASK_DASKCLUST__TEMP_DIR"]]
        (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
        assert volume["persistentVolumeClaim"]["claimName"] == VOLUME_CLAIM["metadata"]["name"]
        assert not mount.get("readOnly")
    assert VOLUME_CLAIM["spec"]["accessModes"] == ["ReadWriteMany"]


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
