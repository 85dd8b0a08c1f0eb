"""What can be checked about docker-compose.yml without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.samples import ROOT, need

CONF = ROOT / "jobs/hadoop/conf"
DOCKER = ROOT / "jobs/hadoop/docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
REFERENCE = re.compile(r"\$\{(cluster\.[^}]+)\}")


@pytest.fixture(scope="module")
def resolve():
    command = shlex.split(os.environ.get("CNN_MR_COMPOSE") or "docker compose")
    works = shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode
    need(works, "install Docker Compose, or name its command in CNN_MR_COMPOSE")

    def resolve(*options, **variables):
        # The developer's own settings, in variables or in .env, must not change the answer.
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("COMPOSE_", "CNN_MR_"))}
        arguments = [*command, "--env-file", os.devnull, "--file", "docker-compose.yml", *options, "config"]
        done = subprocess.run(
            [*arguments, "--format", "json"], cwd=ROOT, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return resolve


@pytest.fixture(scope="module")
def project(resolve):
    return resolve("--profile", "gpu")


@pytest.fixture(scope="module")
def services(project):
    return project["services"]


@pytest.fixture(scope="module")
def hadoop():
    return {
        setting.findtext("name"): setting.findtext("value")
        for path in (DOCKER / "cluster.xml", *CONF.glob("*.xml"))
        for setting in ElementTree.parse(path).iter("property")
    }


def address(hadoop, name):
    host, port = REFERENCE.sub(lambda match: hadoop[match[1]], hadoop[name]).removeprefix("hdfs://").split(":")
    return host, int(port)


def test_only_the_web_pages_are_published_and_only_on_loopback(services, hadoop):
    ports = [(name, port) for name, service in services.items() for port in service.get("ports", [])]
    pages = ["dfs.namenode.http-address", "yarn.resourcemanager.webapp.address", "mapreduce.jobhistory.webapp.address"]
    assert {(name, port["target"]) for name, port in ports} == {address(hadoop, page) for page in pages}
    assert {port["host_ip"] for _, port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


def test_every_service_has_a_health_check_that_the_script_knows(services):
    script = (DOCKER / "node").read_text()
    for name, service in services.items():
        role = name.removeprefix("gpu-")
        assert service["healthcheck"]["test"] == ["CMD", "node", "check", role]
        assert f'"check {role}")' in script
        if role != "client":
            assert service["command"] == ["node", "start", role]
            assert f'"start {role}")' in script


def test_health_checks_ask_the_ports_that_hadoop_is_given(hadoop):
    asked = re.findall(r'page_has "?([$\w]+):(\d+)/', (DOCKER / "node").read_text())
    pages = [name for name in hadoop if re.search(r"(http|webapp).address$", name) and "nodemanager" not in name]
    served = {address(hadoop, page) for page in pages}
    assert {(host.replace("$HOSTNAME", hadoop["cluster.bind"]), int(port)) for host, port in asked} == served


@pytest.mark.parametrize("name", ["worker", "gpu-worker"])
def test_workers_have_nothing_that_two_of_them_would_fight_over(services, name):
    assert not {"container_name", "hostname", "ports", "volumes"} & services[name].keys()


def test_only_the_gpu_profile_asks_for_a_gpu(resolve, services):
    plain = resolve()["services"]
    assert plain.keys() == {"namenode", "resourcemanager", "worker", "client"}
    assert "nvidia" not in json.dumps([service.get("deploy") for service in plain.values()])
    [device] = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"]) == ("nvidia", ["gpu"])
    assert services["gpu-worker"]["build"]["target"] == "gpu-worker"


def test_the_input_folder_exists_is_read_only_and_can_be_chosen(resolve, services, tmp_path):
    def binds(services):
        return [
            volume for service in services.values() for volume in service.get("volumes", []) if volume["type"] == "bind"
        ]

    [default] = binds(services)
    assert Path(default["source"], "fashion-mnist").is_dir()
    assert default["read_only"]
    [chosen] = binds(resolve(CNN_MR_INPUT=str(tmp_path / "my images"))["services"])
    assert chosen["source"] == str(tmp_path / "my images")


def test_every_service_is_built_from_a_stage_of_the_dockerfile(services):
    stages = re.findall(r"^FROM \S+ AS (\S+)$", DOCKERFILE, re.MULTILINE)
    for service in services.values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).samefile(DOCKER / "Dockerfile")
        assert service["build"]["target"] in stages


def test_the_masters_have_the_host_names_that_hadoop_is_given(project, services, hadoop):
    for name in ("fs.defaultFS", "yarn.resourcemanager.address", "mapreduce.jobhistory.address"):
        host, _ = address(hadoop, name)
        assert services[host]["hostname"] == host
    assert "_" not in project["name"] + project["networks"]["default"]["name"]


def test_the_shared_configuration_gets_every_value_that_it_needs(hadoop):
    needed = {name for value in hadoop.values() for name in REFERENCE.findall(value)}
    assert "cluster.namenode" in needed
    assert needed <= hadoop.keys()


def test_what_the_dockerfile_copies_is_in_the_build_context():
    kept = [ROOT / line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    copies = re.findall(r"^COPY (?:--\S+ )*(.+) \S+$", DOCKERFILE, re.MULTILINE)
    sources = [ROOT / source for copy in copies for source in copy.split()]
    assert CONF in sources
    for path in (*sources, (ROOT / "cnn_mr/datasets/sample").resolve()):
        assert path.exists()
        assert any(path.resolve().is_relative_to(folder.resolve()) for folder in kept)


def test_the_streaming_jar_is_the_base_images_own():
    [version] = re.findall(r"^FROM apache/hadoop:(\S+)", DOCKERFILE, re.MULTILINE)
    options = yaml.safe_load((DOCKER / "mrjob.conf").read_text())["runners"]["hadoop"]
    assert options["hadoop_streaming_jar"].endswith(f"/hadoop-streaming-{version}.jar")
