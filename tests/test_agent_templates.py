"""The templates `agent` and `own_agent` run whole. The replies are simulated."""

import re

import equipoise
from tests.provider import Say
from tests.support import edit, run_plain
from tests.tasks.episodes.test_agent import means, results_in


def simulated(folder, provider):
    """Put the simulated provider in the place of each local seat."""
    seat = f'base_url = "{provider.url}"\nsimulated = true\nprice = {{ input = 0.01, output = 0.02 }}'
    edit(folder, 'api = "local"', seat)
    return folder


def test_the_shop_scores_the_end_state_by_its_policy(tmp_path, provider):
    def answer(call):
        if "tools" not in call.body:
            return "Thank you, goodbye."
        order, results = {"order_id": re.search(r"[A-H]\d\d", call.text)[0]}, results_in(call)
        if not results:
            return Say(None, ("order_status", order))
        is_careful = b"Call order_status first" in call.raw
        return "Done." if results[1:] or (is_careful and results == ["shipped"]) else Say(None, ("cancel_order", order))

    equipoise.init("agent", tmp_path)
    provider.answer = answer
    results = run_plain(simulated(tmp_path, provider))
    assert [means(results, arm)["score"] for arm in ("plain", "reminded")] == [0.5, 1]


def test_the_own_agent_calls_its_tool_through_the_proxy(tmp_path, provider):
    equipoise.init("own_agent", tmp_path)
    provider.answer = lambda call: "".join(results_in(call)) or Say(None, ("count_stock", {"product": "lamp"}))
    found = means(run_plain(simulated(tmp_path, provider)), "listed")
    assert (found["score"], found["steps"]) == (1 / 8, 2)
