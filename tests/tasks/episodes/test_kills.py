"""An agent's run survives SIGKILL. `benchmarks/agents.py` does the same at full size."""

import sys
from types import SimpleNamespace

import pytest

from tests.kills import run_with_kills, unexplained_repeats
from tests.support import ROOT

# In place of the command, which would wait for Prefect at each start.
PLAIN_RUN = f"import sys; sys.path.append({str(ROOT)!r}); from tests.support import run_plain; run_plain(sys.argv[2])"


def test_a_killed_run_ends_as_an_unbroken_one_and_repeats_only_the_calls_in_flight(tmp_path, provider):
    aftermath = run_with_kills(tmp_path, provider, episodes=12, kills=2, program=[sys.executable, "-c", PLAIN_RUN])
    assert (aftermath.same_results, aftermath.not_in_flight) == (True, 0)


@pytest.mark.parametrize(("steps", "unexplained"), [([1, 2, 2, 3], 0), ([1, 2, 1, 3], 1), ([1, 2, 3, 3], 1)])
def test_a_repeat_that_no_kill_explains_is_counted(steps, unexplained):
    requests = [[{"role": "user", "content": "Go."}] + [{"role": "tool"}] * (step - 1) for step in steps]
    calls = [SimpleNamespace(body={"messages": messages}) for messages in requests]
    assert unexplained_repeats(calls, ends=[2]) == unexplained
