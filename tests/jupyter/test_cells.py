"""What a user of a notebook sees: outputs, errors, input, completion and help."""

import base64
import csv
import json
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from conftest import BINARY, TIMEOUT

SCRIPTS = Path(__file__).parents[2] / "scripts"


def html_rows(html):
    table = ElementTree.fromstring(html)
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


def test_output_keeps_its_order_and_the_last_value_is_the_result(kernel):
    code = 'print("a"); write("é"); eprint("b"); print(1);\narange(3) * 2'
    result = kernel.run(code)
    count = result.reply["execution_count"]
    assert result.of("execute_input") == [{"code": code, "execution_count": count}]
    text = [(part["name"], letter) for part in result.of("stream") for letter in part["text"].split()]
    assert text == [("stdout", "a"), ("stdout", "é"), ("stderr", "b"), ("stdout", "1")]
    assert result.value == "[0 2 4]\nshape [3], int32, on ts:native:cpu"
    assert result.of("execute_result")[0]["execution_count"] == count
    assert kernel.run("sum(ans).eval()").value == "6"
    for hidden in ["1 + 1;", "1 + 1;\n// a remark\n", "", "let a = 1"]:
        result = kernel.run(hidden)
        assert (result.reply["status"], result.of("execute_result")) == ("ok", [])


def test_an_error_quotes_its_line_within_its_cell(kernel):
    first = kernel.run("let kept = 5;\nfn halve(t) {\n    t @ ones(5)\n}").reply["execution_count"]
    result = kernel.run("// é\n:device\nhalve(ones(2, 3))")
    assert f"In[{first}]:3:7" in result.report
    assert "3 │     t @ ones(5)" in result.report
    assert f"in `halve`, from In[{first + 1}]:3" in result.report
    assert result.reply["evalue"] in result.reply["traceback"][0]
    assert result.of("error") == [{key: result.reply[key] for key in ["ename", "evalue", "traceback"]}]
    assert f"In[{first + 2}]:2:9" in kernel.run("1;\nlet b = ;").report
    kernel.run("\nlet late = check_numerics(log(variable(-1.0)));")
    assert f"built at In[{first + 3}]:2" in kernel.run("late").report
    assert kernel.run("kept").value == "5"


def test_pictures_are_png_at_twice_the_density(kernel):
    code = "plot([1, 4, 9]); subplots(1, 2, || { imshow(eye(3)); hist([1, 2, 2]); })"
    pictures = kernel.run(code).of("display_data")
    assert len(pictures) == 2
    for picture in pictures:
        png = base64.b64decode(picture["data"]["image/png"])
        size = picture["metadata"]["image/png"]
        assert png.startswith(b"\x89PNG")
        assert struct.unpack(">II", png[16:24]) == (2 * size["width"], 2 * size["height"])


def test_tables_are_html_in_which_text_stays_text(kernel, home):
    rows = [["<b>name</b>", "size"], ["<script>f()</script>", "1"], ['a & "b" &lt;', "2"], ["$x$\ny", "3"]]
    with open(home / "odd.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    (result,) = kernel.run('load_table("odd.csv", #{dtype: "int32"})').of("execute_result")
    assert [row[1:] for row in html_rows(result["data"]["text/html"])] == rows
    assert rows[1][0] in result["data"]["text/plain"]

    (long,) = kernel.run("#{n: arange(1000) * 2}").of("execute_result")
    shown = [row[1] for row in html_rows(long["data"]["text/html"])]
    assert shown == ["n", "0", "2", "4", "6", "8", "...", "1990", "1992", "1994", "1996", "1998"]
    for other in ["#{a: [1], b: [1, 2]}", "#{a: 1}", "#{}", '#{a: placeholder("int32", #{shape: [2]})}']:
        assert list(kernel.run(other).of("execute_result")[0]["data"]) == ["text/plain"]

    (listing,) = kernel.run('let markup = "<i>";\n:vars').of("display_data")
    assert ["markup", '"<i>"', "", "", ""] in html_rows(listing["data"]["text/html"])


def test_progress_updates_one_output(kernel):
    pause = "let start = timestamp(); while start.elapsed < 0.11 {}"
    result = kernel.run(f'for i in progress(0..2, || "<loss>") {{ for j in progress(0..2) {{ {pause} }} }}')
    (first,) = result.of("display_data")
    updates = result.of("update_display_data")
    assert all(update["transient"] == first["transient"] for update in updates)
    assert any(update["data"]["text/html"].count("<progress") == 2 for update in updates)
    last = ElementTree.fromstring(updates[-1]["data"]["text/html"])
    assert last[0].attrib == {"value": "2", "max": "2"}
    assert last[0].tail.endswith("<loss>")

    broken = kernel.run("for i in progress(0..5) { break; }")
    assert broken.of("update_display_data")[-1]["data"] == {"text/plain": "", "text/html": ""}


def test_read_line_asks_the_front_end(own_kernel):
    kernel = own_kernel
    for typed, value in [("Zoë", '["Zoë"]'), ("", '[""]'), ("\x04", "[()]")]:
        request = kernel.client.execute('[read_line("name? ")]')
        question = kernel.client.get_stdin_msg(timeout=TIMEOUT)
        assert question["content"] == {"prompt": "name? ", "password": False}
        kernel.client.input(typed)
        assert kernel.finish(request).value == value
    assert "takes no input" in kernel.run("read_line()", allow_stdin=False).report

    request = kernel.client.execute("read_line()")
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"


def test_exit_ends_only_the_cell(kernel):
    for leave in ["exit();", ":quit"]:
        result = kernel.run(f"let stays = 1;\n{leave}\nstays = 2;")
        assert result.reply["payload"] == [{"source": "ask_exit", "keepkernel": False}]
        assert kernel.run("stays").value == "1"
    assert "status 3" in kernel.run("exit(3)").report


def test_completion_counts_code_points(kernel, home):
    def complete(before, after=""):
        reply = kernel.ask("complete_request", code=before + after, cursor_pos=len(before))
        assert reply["cursor_end"] == len(before)
        return before[reply["cursor_start"] :], reply["matches"]

    kernel.run("let zebra = 1;")
    (home / "wörter.txt").touch()
    assert complete('print("😀é"); log_s', " + 1") == ("log_s", ["log_softmax"])
    assert complete('// a 5" disk\nzeb') == ("zeb", ["zebra"])
    assert complete("let é = 1;\n:devi") == ("devi", ["device", "devices"])
    assert complete(":vars\nsum(t, #{kee") == ("kee", ["keepdims: "])
    assert complete('// 😀\nload("wör') == ("wör", ["wörter.txt"])


def test_inspection_explains_the_word_or_the_call_at_the_cursor(kernel):
    def inspect(before, after=""):
        reply = kernel.ask("inspect_request", code=before + after, cursor_pos=len(before), detail_level=0)
        assert reply["found"] == bool(reply["data"])
        return reply["data"].get("text/plain")

    kernel.run("let relu = ones(2, 3);")
    assert inspect('"😀"; soft', "max(t)").startswith("softmax(t")
    assert inspect("softmax(ones(2), ", ")").startswith("softmax(t")
    assert inspect("relu") == "relu: a tensor of shape [2, 3], float32"
    assert inspect("relu", "(1)").startswith("relu(t")
    assert inspect("1;\n:prof", "ile x").startswith(":profile")
    assert inspect("no_such_name") is None


def test_a_console_learns_whether_input_is_complete(kernel):
    cases = {"u[1:, 2]": "complete", ":vars": "complete", "if true {": "incomplete", "1 +* 2": "invalid"}
    assert {code: kernel.ask("is_complete_request", code=code)["status"] for code in cases} == cases


def test_the_example_notebook_runs():
    path = SCRIPTS / "iris.ipynb"
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])
    command = [sys.executable, "-m", "nbconvert", "--to", "notebook", "--execute", "--stdout", path]
    cells = json.loads(subprocess.check_output(command))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    forms = [form for output in outputs for form in output.get("data", [])]
    assert (forms.count("image/png"), forms.count("text/html")) == (2, 3)
    (printed,) = [output for output in outputs if output["output_type"] == "stream"]
    assert float("".join(printed["text"]).split()[-1]) > 0.95


def test_the_systems_commands_print_into_the_cell_and_can_be_stopped(own_kernel, tmp_path):
    kernel = own_kernel
    result = kernel.run(":! mkdir below; cat; echo é; echo b >&2; exit 3\n:cd below\n:! pwd")
    assert result.text() == f"é\nb\n{tmp_path}/below\n{tmp_path}/below\n"
    assert "status: 3" in result.text("stderr")
    # A character lies across the pipe's reads.
    assert kernel.run(":! yes é | head -n 100000").text() == "é\n" * 100000

    request = kernel.client.execute(":! echo started; sleep 600")
    next(message for message in kernel.published(request) if message["msg_type"] == "stream")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "Interrupted"


def test_cells_are_saved_as_a_script_and_what_needs_a_terminal_is_refused(own_kernel, tmp_path):
    kernel = own_kernel
    for cell in ["let a = 6;", "nothing", "a * 7", ":save cells.rhai"]:
        kernel.run(cell)
    assert subprocess.check_output([BINARY, tmp_path / "cells.rhai"]) == b"42\n"
    assert "needs a terminal" in kernel.run(":edit").report
    assert "nothing can be piped in" in kernel.run('load("-")').report
    assert kernel.run('save("-", [[1, 2]]); 3').text() == "1,2\n"
    assert "binary data" in kernel.run('save("-", [1], #{format: "npy"})').report
