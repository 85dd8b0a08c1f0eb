"""Starts clusters and steps exactly once.

EMR takes no idempotency token for either. If an answer is lost, boto3's own retry would start a second one, so these
requests go through a client that never retries, and each carries a name by which to look for what it has started.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from cnn_mr.mapreduce.configuration import Configuration

ATTEMPTS, LOOKS = 4, 3
_THROTTLED = ("ThrottlingException", "Throttling", "RequestLimitExceeded")
_BILLING = ["STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING"]


class EmrApi:
    def __init__(self, configuration: Configuration, pause_seconds: float) -> None:
        self.client, self._once = configuration.aws_client("emr"), configuration.aws_client("emr", attempts=1)
        self._pause_seconds = pause_seconds
        self._started: list[str] = []
        # Set once a request for a cluster of this name has gone unanswered.
        self._doubtful_name: str | None = None

    def start_cluster(self, request: dict[str, Any]) -> str:
        name = _unique(request["Name"])

        def find() -> list[str]:
            self._doubtful_name = name
            return self._clusters_named(name)

        self._started.append(self._sent(lambda: self._once.run_job_flow(**request | {"Name": name})["JobFlowId"], find))
        return self._started[-1]

    def own_clusters(self) -> Iterator[str]:
        """Also one that EMR began to list only after we had stopped looking."""
        yield from self._started
        if self._doubtful_name:
            yield from (late for late in self._clusters_named(self._doubtful_name) if late not in self._started)

    def add_step(self, cluster: str, step: dict[str, Any]) -> str:
        step = step | {"Name": _unique(step["Name"])}

        def find() -> list[str]:  # The newest come first, so one page is enough.
            steps = self.client.list_steps(ClusterId=cluster)["Steps"]
            return [listed["Id"] for listed in steps if listed["Name"] == step["Name"]]

        return self._sent(lambda: self._once.add_job_flow_steps(JobFlowId=cluster, Steps=[step])["StepIds"][0], find)

    def _clusters_named(self, name: str) -> list[str]:
        pages = self.client.get_paginator("list_clusters").paginate(ClusterStates=_BILLING)
        return [cluster["Id"] for page in pages for cluster in page["Clusters"] if cluster["Name"] == name]

    def _sent(self, send: Callable[[], str], find: Callable[[], list[str]]) -> str:
        """The id of what the request has started. It is sent again only if nothing has come of it."""
        attempts = 0
        while True:
            attempts += 1
            try:
                return send()
            except (ClientError, ConnectionError, HTTPClientError) as error:
                if isinstance(error, ClientError) and _is_a_refusal(error):
                    raise
                for _ in range(LOOKS):
                    time.sleep(self._pause_seconds)
                    if found := find():
                        return found[0]
                if attempts == ATTEMPTS:
                    raise


def _unique(name: str) -> str:
    return f"{name[:240]} {uuid.uuid4().hex[:12]}"


def _is_a_refusal(error: ClientError) -> bool:
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    return bool(status < 500 and status != 429 and error.response["Error"].get("Code") not in _THROTTLED)
