import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from equipoise.errors import InputError
from equipoise.io.materials import Materials
from equipoise.processes.user_code import ChildError
from equipoise.tasks.render.units import mismatch
from equipoise.tasks.treatment.isolation import isolate

CODE = """
import os, time
import helper

def work(what):
    print("chatter")
    if what == "raise":
        raise ValueError("no good")
    if what == "exit":
        os._exit(1)
    if what == "hang":
        time.sleep(600)
    if what == "switch":
        os.environ["MODE"] = "other"
    return os.getpid() if what == "pid" else [what, helper.MODE]
"""


@pytest.fixture
def materials(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    (tmp_path / "helper.py").write_text('import os\nMODE = os.environ.get("MODE")\n')
    return Materials(tmp_path)


def test_each_arm_keeps_its_own_environment_under_threads(materials, monkeypatch):
    monkeypatch.setenv("MODE", "from the shell")
    arms = isolate(materials, "mine.py:work", {"on": {"MODE": "strict"}, "off": {}})
    calls = [(arm, n) for n in range(20) for arm in arms]
    with ThreadPoolExecutor(6) as pool:
        returned = list(pool.map(lambda call: arms[call[0]](call[1]), calls))
    modes = {"on": "strict", "off": None}
    assert returned == [([n, modes[arm]], {"MODE": modes[arm]}) for arm, n in calls]
    assert os.environ["MODE"] == "from the shell"
    assert set(materials.files) == {"mine.py", "helper.py"}


def test_code_that_switches_its_variable_leaves_no_proof(materials):
    child = isolate(materials, "mine.py:work", {"on": {"MODE": "strict"}})["on"]
    assert mismatch(child.env, child("switch").env) == "MODE is not in the record of what was applied"
    assert mismatch(child.env, child("later").env) == 'MODE was "other", and the arm says "strict"'


@pytest.mark.parametrize(("what", "said"), [("raise", "ValueError: no good"), ("exit", "ended"), ("hang", "no answer")])
def test_a_fault_costs_one_call_and_the_next_is_answered(materials, monkeypatch, what, said):
    child = isolate(materials, "mine.py:work", {"on": {"MODE": "strict"}})["on"]
    with monkeypatch.context() as patch, pytest.raises(ChildError, match=said):
        patch.setattr(child._child, "timeout_s", 0.2 if what == "hang" else 60)
        child(what)
    assert child("next").value == ["next", "strict"]


def test_the_child_ends_with_its_owner(materials):
    pid = isolate(materials, "mine.py:work", {"on": {}})["on"]("pid").value
    gc.collect()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_wrong_name_is_bad_input(materials):
    with pytest.raises(InputError, match=r'there is no "wrok"\. Did you mean "work"'):
        isolate(materials, "mine.py:wrok", {"on": {}})
