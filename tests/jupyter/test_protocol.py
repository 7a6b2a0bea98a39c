"""The kernel's side of the messaging protocol: its requests, signatures, sockets and life cycle."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import zmq
from conftest import BINARY, TIMEOUT, started
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session


def test_silent_and_unstored_cells_are_not_counted(kernel):
    count = kernel.run("1").reply["execution_count"]
    silent = kernel.run("print(1); plot([1, 2]); let quiet = 7; 2", silent=True)
    assert (silent.messages, silent.reply["execution_count"]) == ([], count)
    assert kernel.run("nothing", silent=True).messages == []
    unstored = kernel.run("quiet", store_history=False, user_expressions={"a": "quiet + 1", "b": "nothing"})
    assert (unstored.value, unstored.reply["execution_count"]) == ("7", count)
    expressions = unstored.reply["user_expressions"]
    assert (expressions["a"]["data"], expressions["b"]["status"]) == ({"text/plain": "8"}, "error")
    assert kernel.run("1").reply["execution_count"] == count + 1


@pytest.mark.parametrize(("stops", "status", "value"), [(True, "aborted", "0"), (False, "ok", "2")])
def test_an_error_stops_the_cells_that_wait(kernel, stops, status, value):
    kernel.run("let ran = 0;")
    failing = kernel.start("read_line(); nothing" if stops else "read_line();")
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    cells = ["nothing", "ran += 1;", "ran += 1;"]
    requests = [kernel.client.execute(code, stop_on_error=stops) for code in cells]
    kernel.client.input("")
    kernel.finish(failing)
    assert [kernel.finish(request).reply["status"] for request in requests][1:] == [status] * 2
    assert kernel.run("ran").value == value


def test_history_is_selected_in_each_way(own_kernel):
    def history(**request):
        return own_kernel.ask("history_request", **{"raw": True, "output": False} | request)["history"]

    for code in ["1 + 1", "2", "1 + 1"]:
        own_kernel.run(code)
    assert history(hist_access_type="tail", n=2) == [[1, 2, "2"], [1, 3, "1 + 1"]]
    assert history(hist_access_type="range", session=0, start=2, stop=3, output=True) == [[1, 2, ["2", None]]]
    assert history(hist_access_type="range", session=-1) == []
    assert history(hist_access_type="search", pattern="1 ?*", unique=True) == [[1, 3, "1 + 1"]]


def test_other_requests_are_answered_or_ignored(kernel):
    assert kernel.ask("kernel_info_request")["language_info"]["file_extension"] == ".rhai"
    assert kernel.ask("comm_info_request") == {"status": "ok", "comms": {}}
    opening = kernel.send("comm_open", {"comm_id": "c", "target_name": "widget", "data": {}})
    busy, closing = kernel.published(opening)
    assert busy["content"] == {"execution_state": "busy"}
    assert (closing["msg_type"], closing["content"]["comm_id"]) == ("comm_close", "c")
    for channel in ["shell", "control"]:
        kernel.send("future_request", {}, channel)
        assert kernel.ask("kernel_info_request", channel)["status"] == "ok"
    assert "`code` is missing" in kernel.ask("execute_request", code=5)["evalue"]
    assert kernel.ask("complete_request", code="log_s", cursor_pos=99)["cursor_end"] == 5


def test_wrong_signatures_and_replays_are_ignored(kernel):
    kernel.run("let ran = 0;")
    session = kernel.client.session
    shell = kernel.client.shell_channel.socket
    request = session.msg("execute_request", {"code": "ran += 1;"})
    frames = session.serialize(request)
    shell.send_multipart(frames)
    kernel.finish(request["msg_id"])

    delimiter, signature, *parts = frames
    shell.send_multipart(frames)
    shell.send_multipart([delimiter, signature.upper(), *parts])
    shell.send_multipart([delimiter, signature, *parts[:3], b'{"code": "ran += 10;"}'])
    for broken in [[b"hello"], [delimiter], frames[:-1]]:
        shell.send_multipart(broken)
    for key in [b"another key", b""]:
        Session(key=key).send(shell, "execute_request", {"code": "ran += 100;"})
        Session(key=key).send(kernel.client.control_channel.socket, "shutdown_request", {})
    assert kernel.ask("kernel_info_request", "control")["status"] == "ok"
    assert kernel.run("ran").value == "1"


def test_ipc_works_with_no_key_and_after_a_crash(tmp_path):
    with started(tmp_path, key=b"", transport="ipc", ip=str(tmp_path / "k")) as kernel:
        assert kernel.run("6 * 7").value == "42"
        # The files stay, as they do when no manager is there to remove them.
        kernel.manager.cleanup_ipc_files = lambda: None
        kernel.manager.restart_kernel(now=True)
        assert kernel.run("6 * 8").value == "48"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_listens_only_where_the_file_says(kernel):
    kernel.run("")
    process = Path(f"/proc/{kernel.manager.provisioner.pid}")
    own = {os.readlink(link) for link in (process / "fd").iterdir()}
    tables = [table for table in [process / "net/tcp", process / "net/tcp6"] if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    listening = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}
    assert listening == {f"0100007F:{port:04X}" for port in kernel.manager.ports}


def test_heartbeat_control_and_interrupts_work_while_a_cell_runs(kernel):
    def by_message():
        assert kernel.ask("interrupt_request", "control") == {"status": "ok"}

    for interrupt in [by_message, lambda: os.kill(kernel.manager.provisioner.pid, signal.SIGINT)]:
        request = kernel.start("let before = 3; loop {}")
        with kernel.manager.connect_hb() as heartbeat:
            heartbeat.send(b"ping")
            assert heartbeat.poll(TIMEOUT * 1000) and heartbeat.recv() == b"ping"
        assert kernel.ask("kernel_info_request", "control")["implementation"] == "tensorsh"
        interrupt()
        assert kernel.finish(request).reply["ename"] == "Interrupted"
    # One that finds the kernel idle does not stop the next cell.
    by_message()
    assert kernel.run("before").value == "3"


def test_bulk_output_arrives_whole_past_a_stalled_and_a_vanished_client(own_kernel):
    kernel = own_kernel
    kernel.run("")
    with zmq.Context() as context, context.socket(zmq.SUB) as stalled:
        stalled.rcvhwm = 1
        stalled.rcvbuf = 1024
        stalled.subscribe(b"")
        stalled.connect(f"tcp://{kernel.manager.ip}:{kernel.manager.iopub_port}")
        while not stalled.poll(50):
            kernel.ask("kernel_info_request")
        with kernel.manager.connect_shell() as vanishing:
            request = kernel.client.session.send(vanishing, "execute_request", {"code": "read_line()"})
            messages = kernel.published(request["msg_id"])
            next(messages)
        assert "not listening" in list(messages)[-1]["content"]["evalue"]
        result = kernel.run('let line = ""; line.pad(200, "x"); for i in 0..50000 { print(line + i); }')
    assert result.text() == "".join(f"{'x' * 200}{i}\n" for i in range(50000))
    assert len(result.of("stream")) < 1000


def test_a_restart_forgets_all_and_a_shutdown_stops_a_running_cell(own_kernel):
    kernel = own_kernel
    kernel.run("let old = 1;")
    kernel.manager.restart_kernel()
    result = kernel.run("old")
    assert ("unknown variable" in result.report, result.reply["execution_count"]) == (True, 1)
    kernel.start("loop {}")
    assert kernel.ask("shutdown_request", "control", restart=True) == {"status": "ok", "restart": True}
    assert kernel.exit_status() == 0


def test_a_shutdown_may_come_on_the_shell_channel(own_kernel):
    assert own_kernel.ask("shutdown_request", restart=False) == {"status": "ok", "restart": False}
    assert own_kernel.exit_status() == 0


def test_the_kernel_ends_with_its_server():
    server = """if True:
        import os, jupyter_client.manager
        manager, client = jupyter_client.manager.start_new_kernel(kernel_name="tensorsh")
        manager.cleanup_connection_file()
        os._exit(0)"""
    # The pipe stays open for as long as the kernel lives.
    subprocess.run([sys.executable, "-c", server], stdout=subprocess.PIPE, timeout=TIMEOUT, check=True)


def test_a_bad_connection_file_is_refused_with_its_cause(tmp_path):
    path, good = write_connection_file(str(tmp_path / "connection.json"), ip="127.0.0.1", key=b"secret")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for change, cause in [
            ({"signature_scheme": "hmac-md5"}, "`hmac-md5` is not supported"),
            ({"transport": "udp"}, "`udp` is not supported"),
            ({"curve_secretkey": "x"}, "encryption is not supported"),
            ({"key": None}, "`key` must be a string"),
            ({"ip": ""}, "`ip` is empty"),
            ({"hb_port": 0}, "`hb_port` must be a number"),
            ({"shell_port": taken.getsockname()[1]}, "cannot listen at tcp://127.0.0.1:"),
        ]:
            Path(path).write_text(json.dumps(good | change))
            ended = subprocess.run(
                [BINARY, "--jupyter", path], capture_output=True, text=True, timeout=TIMEOUT
            )
            assert (ended.returncode, cause in ended.stderr) == (2, True), ended.stderr


@pytest.mark.parametrize("variable", ["HOME", "XDG_DATA_HOME", "JUPYTER_DATA_DIR"])
def test_the_kernel_is_installed_where_jupyter_looks(tmp_path, variable):
    environment = {"HOME": str(tmp_path), variable: str(tmp_path / "a földer")}
    subprocess.run([BINARY, "--dtype", "float64", "--install-kernel"], env=environment, check=True)
    query = "from jupyter_core.paths import jupyter_data_dir; print(jupyter_data_dir())"
    folder = subprocess.check_output([sys.executable, "-c", query], env=environment, text=True).strip()
    specification = json.loads(Path(folder, "kernels/tensorsh/kernel.json").read_text())
    assert specification["argv"] == [str(BINARY), "--dtype", "float64", "--jupyter", "{connection_file}"]
