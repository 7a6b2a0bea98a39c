"""Installs the kernel in a temporary folder, and starts it. The variable TENSORSH names the binary."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from jupyter_client import BlockingKernelClient, KernelManager

BINARY = Path(os.environ["TENSORSH"]).resolve()
TIMEOUT = 60


@dataclass
class Result:
    reply: dict
    # All that was published between the busy and the idle status.
    messages: list

    def of(self, kind):
        return [message["content"] for message in self.messages if message["msg_type"] == kind]

    def text(self, stream="stdout"):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == stream)

    @property
    def value(self):
        (result,) = self.of("execute_result")
        return result["data"]["text/plain"]

    @property
    def report(self):
        assert self.reply["status"] == "error"
        return "\n".join(self.reply["traceback"])


@dataclass
class Kernel:
    manager: KernelManager
    client: BlockingKernelClient

    def reply_to(self, request, channel="shell"):
        reply = getattr(self.client, f"get_{channel}_msg")(timeout=TIMEOUT)
        assert reply["parent_header"]["msg_id"] == request
        return reply["content"]

    def published(self, request):
        """The request's messages, until the kernel is idle again."""
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            if message["parent_header"].get("msg_id") == request:
                if message["content"] == {"execution_state": "idle"}:
                    return
                yield message

    def finish(self, request):
        messages = [message for message in self.published(request) if message["msg_type"] != "status"]
        return Result(self.reply_to(request), messages)

    def run(self, code, **options):
        return self.finish(self.client.execute(code, **options))

    def start(self, code):
        """Returns once the cell is running."""
        request = self.client.execute(f'print("started"); {code}')
        next(message for message in self.published(request) if message["msg_type"] == "stream")
        return request

    def send(self, kind, content, channel="shell"):
        message = self.client.session.msg(kind, content)
        getattr(self.client, f"{channel}_channel").send(message)
        return message["msg_id"]

    def ask(self, kind, channel="shell", **content):
        return self.reply_to(self.send(kind, content, channel), channel)

    def exit_status(self):
        return self.manager.provisioner.process.wait(TIMEOUT)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for variable in ["JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"]:
        os.environ[variable] = str(folder / variable.lower())
    subprocess.run([BINARY, "--install-kernel", "--device", "/ts:native:cpu"], check=True)
    return folder


@contextmanager
def started(folder, key=None, **settings):
    """It does not wait for the kernel to be ready, so each first request also shows that none is lost."""
    manager = KernelManager(kernel_name="tensorsh", **settings)
    if key is not None:
        manager.session.key = key
    manager.start_kernel(cwd=folder)
    client = manager.blocking_client()
    client.start_channels(hb=False)
    try:
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="session")
def kernel(home):
    with started(home) as kernel:
        yield kernel


@pytest.fixture
def own_kernel(tmp_path):
    with started(tmp_path) as kernel:
        yield kernel
