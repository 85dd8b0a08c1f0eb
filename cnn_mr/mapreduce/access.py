"""How tasks reach the storage that the driver uses."""

import json
from functools import cached_property, lru_cache

from cnn_mr.storage import Access, Location
from cnn_mr.storage.s3 import aws_client
from cnn_mr.storage.served import SCHEME, Credentials, Served


class JobAccess(Access):
    @cached_property
    def servers(self) -> dict[str, Credentials]:
        """The driver's, by their hosts and ports."""
        return {}


@lru_cache(maxsize=1)
def storage_in_a_task(settings: str) -> JobAccess:
    """`settings` come from `Configuration.for_tasks`."""
    given = json.loads(settings)
    storage = JobAccess(lambda: given.get("hadoop"), lambda: aws_client("s3", **given.get("s3", {})))
    storage.servers.update({host: Credentials(**fields) for host, fields in given.get("servers", {}).items()})
    return storage


def locate(storage: JobAccess, address: str) -> Location:
    """Also in the folders that a driver serves, which users cannot name."""
    if address.startswith(SCHEME):
        host, path = address.removeprefix(SCHEME).split("/", 1)
        return Served(host, path, storage.servers[host])
    return storage.locate(address)
