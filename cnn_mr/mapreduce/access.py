"""How tasks reach the storage that the driver uses."""

import json
from functools import lru_cache

from cnn_mr.storage import Access, Location
from cnn_mr.storage.s3 import aws_client
from cnn_mr.storage.served import SCHEME, Served


@lru_cache(maxsize=1)
def storage_in_a_task(settings: str) -> Access:
    """`settings` come from `Configuration.for_tasks`."""
    given = json.loads(settings)
    return Access(lambda: given.get("hadoop"), lambda: aws_client("s3", **given.get("s3", {})))


def locate(storage: Access, address: str) -> Location:
    """Also in the folders that a driver serves, which users cannot name."""
    if address.startswith(SCHEME):
        return Served(*address.removeprefix(SCHEME).split("/", 1))
    return storage.locate(address)
