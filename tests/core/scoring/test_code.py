import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import equipoise
from equipoise.scoring.scorers import Code
from tests.support import edit, exported, program, run_plain, shared, write_study

pytestmark = pytest.mark.slow

RIGHT = "def double(n):\n    return 2 * n\n"
TESTS = "assert double(2) == 4"


@pytest.fixture(autouse=True)
def bubblewrap():
    program("bwrap")


def read(reply, tests=TESTS, setup="", timeout_s=1):
    return Code(tests=tests, timeout_s=timeout_s, memory_mb=128).read(reply, {"tests": tests, "setup": setup})


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"Here:\n```python\n{RIGHT}```\nUse it so:\n```python\nprint(double(int(input())))\n```\n```\n4\n```",
        f"```py\n{RIGHT}if __name__ == '__main__':\n    input()",
        "    return n + n",
        f"import threading\nthreading.Thread(target=print).start()\nopen('notes', 'w').write('x')\n{RIGHT}",
    ],
)
def test_right_code_passes(reply):
    assert read(reply, setup='def double(n):\n    """Double it."""\n').fields == {"ending": "passed"}


@pytest.mark.parametrize(
    ("before", "ending"),
    [
        ("while True: pass", "out_of_time"),
        ("import time; time.sleep(20)", "out_of_time"),
        ("import os\nfor _ in range(3): os.fork()", "failed"),
        ("held = bytearray(300_000_000)", "out_of_memory"),
        ("for _ in range(20): print('x' * 1_000_000)", "too_much_output"),
        ("for n in range(20): open(f'/tmp/{n}', 'wb', 0).write(bytes(5_000_000))", "failed"),
        ("open('/dev/shm/x', 'w')", "failed"),
        ("import sys; sys.exit(0)", "failed"),
        ("import os; os._exit(0)", "crashed"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
    ],
)
def test_code_that_misbehaves_is_contained_and_wrong(before, ending):
    record = read(f"{before}\n{RIGHT}")
    assert (record.score, record.failure, record.fields["ending"]) == (0, None, ending)


def test_code_reaches_no_file_key_or_server_of_the_user(tmp_path, monkeypatch):
    (tmp_path / "planted").write_text("secret")
    monkeypatch.setenv("PLANTED_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            f"open({str(tmp_path / 'planted')!r})": "FileNotFoundError",
            "import os; os.environ['PLANTED_KEY']": "KeyError",
            f"import socket; socket.socket().connect({server.getsockname()})": "ConnectionRefusedError",
        }
        for attempt, error in attempts.items():
            assert read(f"{attempt}\n{RIGHT}").fields["error"].startswith(error)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_unittest_decides_by_its_result_and_an_exit_from_the_reply_is_no_pass():
    tests = f"import unittest\nclass T(unittest.TestCase):\n    def test(self): {TESTS}\nunittest.main()"
    assert [read(reply, tests).score for reply in (RIGHT, "def double(n): return 5")] == [1, 0]
    assert read("def double(n): raise SystemExit(0)").score == 0


def test_140_of_the_published_humaneval_solutions_pass():
    def rows(name):
        return map(json.loads, shared(f"data/humaneval/{name}.jsonl").read_text().splitlines())

    tests = {row["task_id"]: f"{row['test']}\ncheck({row['entry_point']})" for row in rows("problems")}
    with ThreadPoolExecutor(2) as threads:
        records = threads.map(
            lambda row: read(row["solution"], tests[row["task_id"]], timeout_s=3), rows("solutions_simple")
        )
        assert sum(record.score for record in records) == 140


@pytest.fixture
def folder(tmp_path, provider):
    folder = write_study(tmp_path / "study", provider.url, items=6)
    edit(folder, 'kind = "exact"\ntarget = "answer"', 'kind = "code"\ntests = "assert say() == \'{{ answer }}\'"')
    return folder


def test_a_run_counts_a_crash_as_wrong(folder, provider):
    provider.answer = lambda call: "def say(): return " + ("1 / 0" if "HINT" in call.text else "'yes'")
    assert run_plain(folder)["contrasts"][0]["estimate"] == -1
    assert {unit["outcome"] for unit in exported(folder)} == {"scored"}
    assert equipoise.verify(folder)["verified"]


def test_preflight_refuses_tests_that_cannot_fail(folder):
    edit(folder, "assert say()", "def check(): assert say()")
    assert "pass with no code" in equipoise.preflight(folder)["problems"][0]


def test_preflight_names_the_cure_where_no_sandbox_starts(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install bubblewrap" in equipoise.preflight(folder)["problems"][0]
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    verdict = equipoise.preflight(folder)
    assert not verdict["go"]
    assert "No permissions" in verdict["problems"][0] and "sysctl" in verdict["problems"][0]
