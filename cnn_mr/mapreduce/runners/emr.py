"""Runs jobs as steps on one Amazon EMR cluster: the user's, or one that lives as long as the run."""

import logging
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mrjob.emr import EMRJobRunner
from mrjob.job import MRJob

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.runners.containers import killed_for_memory
from cnn_mr.mapreduce.runners.emr_api import EmrApi
from cnn_mr.mapreduce.runners.runner import Capacity, Settings
from cnn_mr.mapreduce.runners.streaming import ARCHIVE, StreamingArguments, StreamingRunner
from cnn_mr.mapreduce.work import Needs
from cnn_mr.storage import S3, Location
from cnn_mr.storage.s3 import aws_errors

log = logging.getLogger(__name__)

BOOTSTRAP = Path(__file__).with_name("emr_bootstrap.sh")
NODE_FOLDER = "/mnt/cnn-mr"
# mrjob's are a release of 2020, one machine, and roles that it makes from withdrawn policies.
DEFAULTS: dict[str, Any] = {
    "image_version": "7.13.0",
    "num_core_instances": 2,
    "applications": ["Hadoop"],
    "iam_service_role": "EMR_DefaultRole",
    "iam_instance_profile": "EMR_EC2_DefaultRole",
    "max_mins_idle": 15,
}
POLL_SECONDS = 5
# Earlier releases run Amazon Linux 1 or 2, which have neither dnf nor Python 3.11.
OLDEST_RELEASE = 7


class _Arguments(StreamingArguments, EMRJobRunner):
    """Makes no call to AWS. mrjob's own would poll every 30 seconds and wait ten minutes for each step's logs."""

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        return {**super()._default_opts(), **DEFAULTS}

    def get_image_version(self) -> str:
        return str(self._opts["release_label"].removeprefix("emr-"))

    def _action_on_failure(self) -> str:
        return "CONTINUE"

    def uploads(self) -> dict[str, Path]:
        """The local files that the step or the cluster refers to, by their addresses."""
        named = [item for kind in ("file", "archive_file") for item in self._working_dir_mgr.name_to_path(kind).items()]
        addresses = {self._dest_in_wd_mirror(path, name): path for name, path in named}
        addresses |= {address: path for path, address in self._upload_mgr.path_to_uri().items()}
        return {address: Path(path) for address, path in addresses.items() if address}

    def step(self) -> dict[str, Any]:
        self._create_dir_archives()
        self._create_setup_wrapper_scripts()
        self._add_job_files_for_upload()
        return dict(self._build_step(0))

    def cluster(self) -> dict[str, Any]:
        self._create_dir_archives()
        self._add_bootstrap_files_for_upload()
        request = dict(self._cluster_kwargs())
        request["Instances"]["KeepJobFlowAliveWhenNoSteps"] = True
        request.setdefault("AutoTerminationPolicy", {"IdleTimeout": max(60, int(self._opts["max_mins_idle"] * 60))})
        # mrjob adds tags afterwards, which is too late for policies that depend on them.
        request.setdefault("Tags", [{"Key": key, "Value": value} for key, value in self._opts["tags"].items()])
        request["Configurations"] = _without_virtual_limit(request.get("Configurations", []))
        return request


def _without_virtual_limit(configurations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """CUDA maps tens of GB that it never uses. EMR takes each classification once, and the user's setting stands."""
    given = {entry["Classification"]: entry for entry in configurations}
    yarn = given.get("yarn-site", {"Classification": "yarn-site"})
    properties = {"yarn.nodemanager.vmem-check-enabled": "false", **yarn.get("Properties", {})}
    return list((given | {"yarn-site": yarn | {"Properties": properties}}).values())


class EmrRunner(StreamingRunner):
    alias = "emr"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if self._options.get("pool_clusters"):
            raise Error("cnn-mr does not pool clusters. Name one to keep using with --cluster-id.")
        self._named_cluster: str | None = self._options.get("cluster_id")
        self._poll_seconds: float = self._options.get("check_cluster_every") or POLL_SECONDS
        release = str(self._options.get("release_label") or self._options.get("image_version") or "")
        needs_bootstrap = not (self._named_cluster or settings.environment)
        if needs_bootstrap and (major := re.search("[0-9]+", release)) and int(major[0]) < OLDEST_RELEASE:
            raise Error(
                f"cnn-mr cannot be built on EMR release {release}, which has no Python 3.11.\n"
                f"Use emr-{OLDEST_RELEASE}.0.0 or later, or pack an --environment for the nodes."
            )

    @cached_property
    def _api(self) -> EmrApi:
        return EmrApi(self.settings.configuration, self._poll_seconds)

    @property
    def _emr(self) -> Any:
        return self._api.client

    @cached_property
    def _home(self) -> S3:
        given = self._options.get("cloud_tmp_dir")
        if given and not re.fullmatch(r"s3://[\w./=+-]+", given):
            raise Error(f"cloud_tmp_dir is {given}, but Hadoop needs an s3:// address without spaces or symbols.")
        place = self.settings.configuration.storage.locate(given or f"s3://{self._own_bucket()}")
        assert isinstance(place, S3)
        return place / "cnn-mr"

    def _own_bucket(self) -> str:
        """Its name is random, because nodes run code from it and anyone could claim a name that can be guessed."""
        s3, region = self.settings.configuration.aws_client("s3"), self._emr.meta.region_name
        prefix = f"cnn-mr-{region}-"
        with aws_errors("find or make a bucket for the jobs' files"):
            for bucket in s3.list_buckets()["Buckets"]:
                if bucket["Name"].startswith(prefix):
                    return str(bucket["Name"])
            name = prefix + uuid.uuid4().hex[:16]
            where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
            with suppress(s3.exceptions.BucketAlreadyOwnedByYou):  # The request was sent again.
                s3.create_bucket(Bucket=name, **where)
        log.info("Made the bucket %s for the jobs' files.", name)
        return name

    def rehearse(self, dataset: DataSet, stages: int) -> dict[str, Any]:
        made = {}
        if not self._options.get("cloud_tmp_dir"):
            self._home = S3(f"cnn-mr-{self._emr.meta.region_name}-RANDOM", "cnn-mr", None)
            made["bucket (kept; made unless you have one)"] = self._home.bucket
        made |= super().rehearse(dataset, stages)
        if self._named_cluster:
            return made | {"steps on the cluster": self._named_cluster}
        return made | {f"cluster in {self._emr.meta.region_name}": self._cluster_request(self._home / "tmp/RUN")[0]}

    def capacity(self, needs: Needs) -> Capacity:
        """By the cores that the nodes have reported. A cluster of the user's is of no known size."""
        counts = DEFAULTS | {name: value for name, value in self._options.items() if value is not None}
        if self._named_cluster or not self._nodes or counts.get("instance_groups") or counts.get("instance_fleets"):
            return Capacity()
        nodes = sum(counts.get(name, 0) for name in ("num_core_instances", "num_task_instances"))
        return Capacity(nodes * (min(node.cores for node in self._nodes) // self._cores_for(needs.stages)))

    def _cluster_request(self, scratch: Location) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The request, and the files that it refers to by their names in `scratch`."""
        launcher = MRJob(["-r", "emr", *self.settings.configuration.arguments]).sandbox()
        options = launcher._runner_kwargs() | {"defaults": {}, "label": self._options.get("label") or "cnn-mr"}
        logs = self._options.get("cloud_log_dir") or f"{self._home}/logs/"
        options |= {"cloud_tmp_dir": f"{scratch}/", "cloud_log_dir": logs}
        arguments = _Arguments(**options)
        try:
            request = arguments.cluster()
            files = {name.removeprefix(f"{scratch}/"): path.read_bytes() for name, path in arguments.uploads().items()}
        finally:
            arguments._cleanup_local_tmp()
        if not self.settings.environment:
            python = self._options.get("task_python_bin") or self._options.get("python_bin") or ["python3.11"]
            action = {"Path": str(scratch / BOOTSTRAP.name), "Args": [str(scratch / ARCHIVE), NODE_FOLDER, python[0]]}
            request["BootstrapActions"].append({"Name": "Build cnn-mr", "ScriptBootstrapAction": action})
            files[BOOTSTRAP.name] = BOOTSTRAP.read_bytes()
        return request, files

    @cached_property
    def _cluster(self) -> str:
        if self._named_cluster:
            return self._named_cluster
        request, files = self._cluster_request(self._scratch)
        self._scratch.put(files)
        # Between the request and its answer, a cluster would exist that we could not terminate.
        with uninterrupted(), aws_errors("start an EMR cluster"):
            self._resources.callback(self._terminate)
            cluster = self._api.start_cluster(request)
        log.info("Started the cluster %s, which takes some minutes. Its logs go to %s.", cluster, request["LogUri"])
        return cluster

    def _terminate(self) -> None:
        try:
            with uninterrupted(), aws_errors("find the cluster that was started"):
                for cluster in self._api.own_clusters():
                    with aws_errors(f"terminate the cluster {cluster}"):
                        self._emr.terminate_job_flows(JobFlowIds=[cluster])
                    log.info("Terminated the cluster %s.", cluster)
        except Error as error:
            log.warning("%s\nIt ends by itself once it has been idle, or with: aws emr terminate-clusters", error)

    def _submit(self, options: dict[str, Any], folder: Location, meanwhile: Callable[[], None]) -> None:
        if not self._named_cluster:
            options["cmdenv"] = {"CNN_MR_NODE_DIR": NODE_FOLDER, **(options.get("cmdenv") or {})}
        options["cloud_tmp_dir"] = f"{folder}/"
        arguments = _Arguments(**options)
        step = arguments.step() | {"Name": options["defaults"]["mapreduce.job.name"]}
        folder.put({address.removeprefix(f"{folder}/"): path for address, path in arguments.uploads().items()})
        cluster = self._cluster
        with aws_errors(f"run a step on the cluster {cluster}"):
            number = self._api.add_step(cluster, step)
            try:
                status = self._wait(cluster, number, meanwhile)
            except BaseException:
                with suppress(Exception):
                    self._emr.cancel_steps(ClusterId=cluster, StepIds=[number])
                raise
            if status["State"] != "COMPLETED":
                raise Error(self._explain(cluster, number, status))

    def _wait(self, cluster: str, step: str, meanwhile: Callable[[], None]) -> dict[str, Any]:
        while True:
            time.sleep(self._poll_seconds)
            meanwhile()
            status: dict[str, Any] = self._emr.describe_step(ClusterId=cluster, StepId=step)["Step"]["Status"]
            if status["State"] in ("COMPLETED", "CANCELLED", "FAILED", "INTERRUPTED"):
                return status

    def _explain(self, cluster: str, step: str, status: dict[str, Any]) -> str:
        described = self._emr.describe_cluster(ClusterId=cluster)["Cluster"]
        if described["Status"]["State"].startswith("TERMINAT"):
            cause = f"the cluster ended: {described['Status'].get('StateChangeReason', {}).get('Message')}"
        else:
            details = status.get("FailureDetails", {})
            cause = details.get("Message") or details.get("Reason") or "EMR gives no reason"
            cause = killed_for_memory(cause) or cause
        logs = f"\nLogs reach {described['LogUri']}{cluster}/ within minutes." if described.get("LogUri") else ""
        return f"the EMR step {step} is {status['State']}: {cause}{logs}"
