"""moto's mock of S3 on the storage host."""

import os
import sys

from benchmarks.hosts.service import Service

PORT = 9000
_PUT = "import sys, urllib.request as web; web.urlopen(web.Request(sys.argv[1], method='PUT'))"


class S3(Service):
    """`url` is an empty bucket."""

    name = "s3"
    bucket = "bucket"
    url = f"s3://{bucket}"

    def _bring_up(self) -> None:
        storage = self.network.storage
        endpoint = f"http://{storage.address}:{PORT}"
        self.environment |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        server = [sys.executable, "-m", "moto.server", "--host", storage.address, "--port", PORT]
        self._launch("moto", storage, server).wait_for("Running on")
        storage.run([sys.executable, "-c", _PUT, f"{endpoint}/{self.bucket}"])
