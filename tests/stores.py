"""Real object stores on loopback, for the tests and the benchmarks."""

import base64
import hashlib
import hmac
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path

from pyarrow.fs import FileInfo, FileSelector, S3FileSystem  # type: ignore[import-untyped]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
KEY, SECRET, REGION = "tarn-key", "tarn-secret", "us-east-1"
AZURE_ACCOUNT, AZURE_KEY = "tarn", base64.b64encode(b"a key for the tests").decode()


def programs(script: str, *arguments: str) -> Path:
    path = Path(__file__).resolve().parent.parent / "scripts" / script
    return Path(subprocess.check_output([path, *arguments], text=True).strip())


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def running(command: list[str], folder: Path, is_ready: Callable[[], object], **variables: str) -> Iterator[None]:
    """`is_ready` raises OSError until the server is."""
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=os.environ | variables) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(OSError):
                    is_ready()
                    break
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield
        finally:
            server.kill()


def s3_variables(port: int) -> dict[str, str]:
    """tarn's environment for the store at a port."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }


def iceberg_properties(port: int) -> dict[str, str]:
    names = ["s3.access-key-id", "s3.secret-access-key", "s3.region", "s3.endpoint"]
    return dict(zip(names, s3_variables(port).values(), strict=True))


@dataclass
class SeaweedFs:
    """It has the bucket `files`."""

    weed: Path
    master: str
    port: int
    catalog_port: int

    def files(self) -> S3FileSystem:
        address = f"127.0.0.1:{self.port}"
        return S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=address,
            scheme="http",
            allow_bucket_creation=True,
        )

    def list(self, url: str) -> list[FileInfo]:
        """Every file under it."""
        selector = FileSelector(url.removeprefix("s3://"), recursive=True, allow_not_found=True)
        return [found for found in self.files().get_file_info(selector) if found.is_file]

    def new_catalog(self, bucket: str) -> str:
        """The URL of a REST catalog over a new bucket."""
        command = f"s3tables.bucket -create -name {bucket} -account 000000000000\n"
        subprocess.run(
            [self.weed, "shell", f"-master={self.master}"], input=command.encode(), capture_output=True, check=True
        )
        return f"http://127.0.0.1:{self.catalog_port}?warehouse=s3://{bucket}/&prefix={bucket}&signing-name=s3"


@contextmanager
def running_seaweedfs(folder: Path) -> Iterator[SeaweedFs]:
    folder.mkdir(parents=True, exist_ok=True)
    identity = {"name": "tarn", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
    ports = dict(zip([*names, "s3.port.iceberg"], free_ports(len(names) + 1), strict=True))
    store = SeaweedFs(
        programs("conda-env", "seaweedfs=4.18") / "weed",
        f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}",
        ports["s3.port"],
        ports["s3.port.iceberg"],
    )
    command = [str(store.weed), "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."]
    command += ["-s3", "-s3.config=keys.json", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += ["-volume.max=1000", "-master.volumeSizeLimitMB=1024"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def is_ready() -> None:
        socket.create_connection(("127.0.0.1", store.port)).close()
        store.files().create_dir("files")
        with store.files().open_output_stream("files/ready") as file:
            file.write(b"ready")

    with running(command, folder, is_ready):
        yield store


@contextmanager
def running_azurite(folder: Path) -> Iterator[dict[str, str]]:
    """tarn's environment for a new store that has the container `files`."""
    folder.mkdir(parents=True, exist_ok=True)
    [port], path = free_ports(1), programs("azurite-env")
    endpoint = f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}"

    def create_container() -> None:
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        resource = [f"/{AZURE_ACCOUNT}/{AZURE_ACCOUNT}/files", "restype:container"]
        signed = "\n".join(["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items()), *resource])
        signature = hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), hashlib.sha256)
        headers["Authorization"] = f"SharedKey {AZURE_ACCOUNT}:{base64.b64encode(signature).decode()}"
        request = urllib.request.Request(f"{endpoint}/files?restype=container", headers=headers, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    command = [str(path / "node"), str(path / "azurite-blob"), "--blobHost=127.0.0.1", f"--blobPort={port}"]
    command += ["--disableTelemetry", "--silent", "--inMemoryPersistence"]
    with running(command, folder, create_container, AZURITE_ACCOUNTS=f"{AZURE_ACCOUNT}:{AZURE_KEY}"):
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
            "AZURE_STORAGE_ENDPOINT": endpoint,
        }
