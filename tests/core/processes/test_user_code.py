"""A reply from the user's code always belongs to the request that it is given for."""

import os
import socket
import sys
import time
from functools import partial

import pytest

from equipoise.processes.user_code import Child, ChildError
from tests.support import until


def forking(how, number):
    """Fork a copy that does not end as it should. The original answers once the copy has had its chance."""
    if (pid := os.fork()) == 0:
        if how == "exits":
            sys.exit(3)
        if how == "raises":
            raise ValueError("in the copy")
        return "the copy's", None
    return number, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def crashing_beside_a_copy():
    if os.fork() == 0:
        time.sleep(60)
    os._exit(1)


def loaded(function):
    return function


def test_a_forked_copy_answers_no_request():
    child = Child("work", partial(loaded, forking), 30)
    ways = ["returns", "exits", "raises"] * 2
    assert [child(how, number) for number, how in enumerate(ways)] == list(enumerate([0, 3, 1] * 2))
    child.end()


def test_the_reply_to_an_abandoned_request_is_not_taken_for_the_next():
    child = Child("work", partial(loaded, abs), 30)
    assert child(-1) == 1
    child._line.send((0, (-2,)))
    assert child(-3) == 3
    child.end()


def test_a_forked_copy_does_not_hide_a_crash():
    with pytest.raises(ChildError, match="ended its process"):
        Child("work", partial(loaded, crashing_beside_a_copy), 30)()


def test_a_child_whose_answer_finds_no_parent_prints_no_traceback(capfd):
    child = Child("work", partial(loaded, abs), 30)
    assert child(-1) == 1
    with socket.socket(fileno=os.dup(child._line.fileno())) as line:
        line.shutdown(socket.SHUT_RD)  # A killed parent also stops writing, and the child may notice either first.
    child._line.send((0, (-2,)))
    until(lambda: child.has_ended, seconds=30)
    assert capfd.readouterr().err == ""
