"""Equipoise's own agent loop, with real tool processes. All replies are simulated."""

import gc
import json
import sqlite3
from contextlib import closing

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.flows.runs import stored_run
from equipoise.ledger.calls import Call
from equipoise.tasks.episodes.agent import User, agent_loop
from equipoise.units.episode import EpisodeFault, ToolResult
from equipoise.units.messages import Prompt, Reply, Tool, ToolCall
from tests.provider import Say, error
from tests.support import edit, events, exported, run_plain, write_study

APIS = ["openai-chat", "openai-responses", "anthropic"]
SHOP = '''
import os, time
from pathlib import Path
from typing import Literal

CALLS = []


class Shop:
    def __init__(self, fields):
        self.cart = {"owner": fields["id"]}

    def add(self, title: str, count: int = 1, size: Literal["S", "L"] = "S") -> dict:
        """Put a thing in the cart.

        Args:
            title: What to add.
        """
        CALLS.append(title)
        self.cart[title] = self.cart.get(title, 0) + count
        return {"calls": len(CALLS)}

    async def misbehave(self, how: str) -> str:
        if how == "hang":
            time.sleep(600)
        if how == "crash":
            os._exit(1)
        if how == "raise":
            raise KeyError("no such thing")
        return "\\n" * 100_000 if how == "flood" else Path("weather.txt").read_text()

    def _secret(self):
        pass

    def state(self):
        return self.cart


def solved(text, fields, episode):
    return episode.state == {"owner": fields["id"], "tea": 2} and episode.tool_calls[0].name == "add"
'''
MCP_SERVER = '''
from mcp.server.mcpserver import MCPServer

server, total = MCPServer("counter"), [0]


@server.tool()
def count(by: int) -> int:
    """Add to the total."""
    total[0] += by
    return total[0]


server.run()
'''


def shop_study(folder, url, agent="", items=6, **parts):
    write_study(folder, url, items=items, **parts)
    (folder / "shop.py").write_text(SHOP)
    edit(folder, '[score]\nkind = "exact"\ntarget = "answer"', '[score]\nkind = "python"\nfunction = "shop.py:solved"')
    edit(folder, "[score]", f'[agent]\ntools = "shop.py:Shop"\n{agent}\n[score]')
    return folder


def results_in(call):
    """The tool results in a request to any of the APIs."""
    found = []
    for message in call.body.get("messages") or call.body["input"]:
        if message.get("role") == "tool" or message.get("type") == "function_call_output":
            found.append(message.get("content") or message["output"])
        elif isinstance(message.get("content"), list):
            found += [block["content"] for block in message["content"] if block["type"] == "tool_result"]
    return found


def scripted(*steps):
    """Take each step's tool calls in turn, and then answer."""

    def answer(call):
        done = len(results_in(call))
        for step in steps:
            if done == 0:
                return Say(None, step)
            done -= len(step)
        return "Done."

    return answer


def means(results, arm="plain"):
    assert results["verification"]["mismatches"] == []
    return {mean["measure"]: mean["mean"] for mean in results["arms"] if mean["arm"] == arm}


TEA = ("add", {"title": "tea"})


def test_a_list_of_replies_drives_the_loop():
    episode = agent_loop(Prompt(Prompt.of("Go.").messages, [Tool("look", "", {})]), max_steps=2, max_tool_bytes=500)
    next(episode)
    assert episode.send(Reply("", [ToolCall("look", {})])) == ToolCall("look", {})
    assert episode.send(ToolResult("A cat.")).messages[-1].content == "A cat."
    with pytest.raises(StopIteration) as stop:
        episode.send(Reply("It is a cat."))
    assert [message.role for message in stop.value.value.messages] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize("api", APIS)
def test_each_episode_has_fresh_tools_and_is_scored_on_its_end_state(tmp_path, provider, api):
    right, wrong = scripted([TEA, TEA]), scripted([TEA])
    provider.answer = lambda call: (wrong if "HINT" in call.text else right)(call)
    results = run_plain(shop_study(tmp_path, provider.url, api=api))
    found = means(results)
    assert (found["score"], means(results, "hinted")["score"]) == (1, 0)
    assert (found["steps"], found["tool_calls"], found["tool_errors"], found["cost_usd"]) == (2, 2, 0, 40e-6)
    assert {tuple(results_in(call)) for call in provider.calls} == {
        (),
        ('{"calls":1}',),
        ('{"calls":1}', '{"calls":2}'),
    }
    assert equipoise.analyze(tmp_path)["differences"] == []


def test_schemas_come_from_type_hints_and_docstrings_and_an_arm_can_reword_one(tmp_path, provider):
    folder = shop_study(tmp_path, provider.url, 'descriptions.misbehave = "Go wrong.{{ hint }}"')
    edit(folder, "{{ question }}{{ hint }}", "{{ question }}")
    provider.answer = lambda call: "Done."
    run_plain(folder)
    add, _ = [tool["function"] for tool in provider.calls[0].body["tools"]]
    assert (add["description"], add["parameters"]["required"]) == ("Put a thing in the cart.", ["title"])
    assert add["parameters"]["properties"] == {
        "title": {"type": "string", "description": "What to add."},
        "count": {"type": "integer", "default": 1},
        "size": {"type": "string", "enum": ["S", "L"], "default": "S"},
    }
    assert {call.body["tools"][1]["function"]["description"] for call in provider.calls} == {
        "Go wrong.",
        "Go wrong. HINT",
    }


@pytest.mark.parametrize(("allowed", "go"), [("tools", True), ("temperature", False)])
def test_the_contract_covers_the_tools(tmp_path, allowed, go):
    more = f'[contract]\nparams = ["{allowed}"]'
    folder = shop_study(tmp_path, "http://127.0.0.1:9", 'descriptions.add = "Add.{{ hint }}"', more=more)
    edit(folder, "{{ question }}{{ hint }}", "{{ question }}")
    assert equipoise.preflight(folder)["go"] == go


@pytest.mark.parametrize(("allowed", "go"), [("agent", True), ("tools", False)])
def test_the_contract_covers_the_limit_on_steps(tmp_path, allowed, go):
    more = f'[contract]\nparams = ["{allowed}"]'
    folder = shop_study(tmp_path, "http://127.0.0.1:9", 'max_steps = "{{ 2 if hint else 3 }}"', more=more)
    edit(folder, "{{ question }}{{ hint }}", "{{ question }}")
    assert equipoise.preflight(folder)["go"] == go


def test_the_calls_of_an_ended_episode_are_not_kept_in_memory(tmp_path, provider):
    def calls_in_memory():
        return sum(type(found) is Call for found in gc.get_objects())

    def answer(call):
        if len(provider.calls) % 41 == 0:
            held.append(calls_in_memory() - before)
        return script(call)

    gc.collect()
    held, before, script = [], calls_in_memory(), scripted(*[[TEA]] * 9)
    provider.answer = answer
    assert means(run_plain(shop_study(tmp_path, provider.url, items=10, dispatch="concurrency = 1")))["steps"] == 10
    # Each of the 20 units has its opening call, and two episodes of ten calls are under way at once.
    assert held and max(held) <= 20 + 2 * 10


def test_a_mistake_or_a_broken_tool_goes_back_to_the_model_and_the_state_is_kept(tmp_path, provider):
    mistakes = [("add", "{oops"), ("add", {"count": "many"}), ("_secret", {}), ("state", {})]
    breakages = [("misbehave", {"how": how}) for how in ("raise", "hang", "crash")]
    provider.answer = scripted([TEA], mistakes, breakages, [("misbehave", {"how": "flood"})], [TEA])
    found = means(run_plain(shop_study(tmp_path, provider.url, "tool_timeout_s = 1")))
    assert (found["score"], found["tool_errors"]) == (1, 7)
    _, *errors, flood, _ = results_in(provider.calls[-1])
    words = [
        "not a JSON object",
        "title: Missing",
        'no tool "_secret"',
        'no tool "state"',
        "KeyError",
        "in 1 s",
        "ended",
    ]
    assert [word in text and text.startswith("Error: ") for word, text in zip(words, errors, strict=True)] == [True] * 7
    assert len(json.dumps(flood)) <= 16_000 and flood.endswith("cut off.]")


@pytest.mark.parametrize(
    ("api", "extra"),
    [
        (
            "anthropic",
            {
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"},
                    {"type": "tool_use", "id": "a", "name": "add", "input": {"title": "tea"}},
                ]
            },
        ),
        (
            "openai-responses",
            {
                "output": [
                    {"type": "reasoning", "encrypted_content": "SIGNED"},
                    {"type": "function_call", "call_id": "a", "name": "add", "arguments": "{}"},
                ]
            },
        ),
        (
            "openai-chat",
            {
                "choices": [
                    {
                        "finish_reason": "tool_calls",
                        "message": {
                            "role": "assistant",
                            "tool_calls": [
                                {
                                    "id": "a",
                                    "function": {"name": "add", "arguments": "{}"},
                                    "extra_content": {"signature": "SIGNED"},
                                }
                            ],
                        },
                    }
                ]
            },
        ),
    ],
)
def test_reasoning_and_signatures_go_back_verbatim(tmp_path, provider, api, extra):
    provider.answer = lambda call: "Done." if results_in(call) else Say(extra=extra)
    means(run_plain(shop_study(tmp_path, provider.url, api=api)))
    said = extra["choices"][0]["message"] if "choices" in extra else next(iter(extra.values()))[0]
    assert json.dumps(said) in json.dumps(next(call for call in provider.calls if results_in(call)).body)


def test_an_episode_that_needs_more_than_its_arm_s_steps_fails_and_stays_in_the_count(tmp_path, provider):
    folder = shop_study(tmp_path, provider.url, 'max_steps = "{{ 2 if hint else 3 }}"')
    edit(folder, "{{ question }}{{ hint }}", "{{ question }}")
    provider.answer = scripted([TEA], [TEA])
    results = run_plain(folder)
    assert (means(results)["score"], means(results, "hinted")["score"], len(provider.calls)) == (1, 0, 6 * 5)
    assert {(unit["arm"], unit["cause"]) for unit in exported(folder)} == {("plain", None), ("hinted", "max_steps")}


CUSTOMER = """[seats.customer]
base_url = "{url}"
model = "customer"
params = {{ max_tokens = 20 }}
price = {{ input = 10.0, output = 20.0 }}"""


def test_a_simulated_user_opens_and_ends_the_episode_and_is_billed_apart(tmp_path, provider):
    user = 'user = { seat = "customer", system = "You want {{ id }}." }'
    folder = shop_study(tmp_path, provider.url, user, more=CUSTOMER.format(url=provider.url))
    edit(folder, 'user = "{{ question }}{{ hint }}"', 'system = "Serve.{{ hint }}"')
    agent = scripted([TEA, TEA])

    def answer(call):
        if call.body["model"] != "customer":
            return agent(call)
        return "Thanks. ###STOP###" if "Done." in call.text else "Two teas."

    provider.answer = answer
    results = run_plain(folder)
    assert (means(results)["score"], means(results)["cost_usd"], means(results)["steps"]) == (1, 40e-6, 2)
    costs = {(entry["seat"], entry["arm"]): entry["cost_usd"] for entry in results["usage"]}
    assert (costs["customer", "plain"], costs["small", "plain"]) == pytest.approx((12 * 200e-6, 12 * 20e-6))
    heard = max((call.body["messages"] for call in provider.calls if call.body["model"] == "customer"), key=len)
    assert [(message["role"], message["content"]) for message in heard[2:]] == [
        ("assistant", "Two teas."),
        ("user", "Done."),
    ]


@pytest.mark.parametrize(
    ("model", "fault", "outcome", "steps"),
    [
        ("simulated", error(400, code="context_length_exceeded"), "dropped", 1),
        ("customer", error(400, code="context_length_exceeded"), "dropped", 2),
        ("customer", Say("I would also like", finish="length"), "harness_error", 2),
    ],
    ids=["the agent's call dies", "the user's call dies", "the user is cut off"],
)
def test_an_episode_that_breaks_off_keeps_its_transcript_and_no_later_analysis_scores_it(
    tmp_path, provider, model, fault, outcome, steps
):
    def answer(call):
        if call.body["model"] == "customer":
            return fault if model == "customer" and "q0" in call.raw.decode() else "###STOP###"
        return fault if model != "customer" and results_in(call) and "Question 0" in call.raw.decode() else agent(call)

    user = 'user = { seat = "customer", system = "You want {{ id }}." }'
    folder = shop_study(tmp_path, provider.url, user, items=12, more=CUSTOMER.format(url=provider.url))
    edit(folder, 'kind = "python"\nfunction = "shop.py:solved"', 'kind = "exact"\ntarget = "answer"')
    provider.answer, agent = answer, scripted([TEA])
    results = run_plain(folder)
    assert (results["units"][outcome], results["verification"]["mismatches"]) == (2, [])
    assert equipoise.analyze(folder)["differences"] == []
    with stored_run(folder) as (run, _):
        transcripts = [row.transcript() for row in run.rows("answer") if row.item == "q0"]
    assert [(one.steps, len(one.costs_usd), len(one.tool_calls), one.broke_off) for one in transcripts] == [
        (steps, steps, 1, True)
    ] * 2


def test_a_run_verifies_though_a_routed_user_breaks_off_before_the_agent_has_spoken(tmp_path, provider):
    def answer(call):
        if call.body["model"] != "customer":
            return "Done."
        finish = "length" if "q7." in call.text else "stop"
        return Say("###STOP###" if "Done." in call.text else "Two teas.", finish=finish, extra={"provider": "Upstream"})

    user = 'user = { seat = "customer", system = "You want {{ id }}." }'
    folder = shop_study(tmp_path, provider.url, user, items=12, more=CUSTOMER.format(url=provider.url))
    edit(folder, 'user = "{{ question }}{{ hint }}"', 'system = "Serve.{{ hint }}"')
    provider.answer = answer
    results = run_plain(folder)
    assert (results["units"]["harness_error"], results["verification"]["mismatches"]) == (2, [])


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply("I want two", cut_off=True), "cut off. Raise max_tokens in seats.customer"), (Reply(" "), "said nothing")],
)
def test_a_simulated_user_s_broken_message_never_reaches_the_agent(reply, words):
    user = User("customer", "You want tea.", "STOP")
    episode = agent_loop(Prompt([]), 3, 100, user)
    next(episode)
    with pytest.raises(EpisodeFault, match=words):
        episode.send(reply)
    assert user.message_in(Reply("STOP, and than", cut_off=True)) == "STOP, and than"


@pytest.mark.parametrize(("brief", "warns"), [("You want {{ id }}.", False), ("You want tea.", True)])
def test_items_differ_if_their_simulated_users_do(tmp_path, brief, warns):
    url, user = "http://127.0.0.1:9", f'user = {{ seat = "customer", system = "{brief}" }}'
    folder = shop_study(tmp_path, url, user, more=CUSTOMER.format(url=url))
    edit(folder, 'user = "{{ question }}{{ hint }}"', 'system = "Serve.{{ hint }}"')
    assert ("items differ" in [check["name"] for check in equipoise.preflight(folder)["checks"]]) == warns


@pytest.mark.parametrize("weather_changes", [False, True])
def test_a_resumed_episode_rebuilds_its_state_and_pays_again_only_if_a_tool_differs(
    tmp_path, provider, weather_changes
):
    folder = shop_study(tmp_path, provider.url, dispatch="concurrency = 1")
    (folder / "weather.txt").write_text("Sun.")
    agent = scripted([TEA], [("misbehave", {"how": "look"})], [TEA])
    provider.answer = lambda call: error(401) if len(results_in(call)) == 3 else agent(call)
    assert run_plain(folder)["status"] == "stopped"
    paid = [call for call in provider.calls if len(results_in(call)) == 2 and isinstance(call.answer, Say)]
    (folder / "weather.txt").write_text("Rain." if weather_changes else "Sun.")
    provider.answer = agent
    results = run_plain(folder)
    answered = [call for call in provider.calls if isinstance(call.answer, Say | str)]
    assert (means(results)["score"], means(results)["cost_usd"]) == (1, 80e-6)
    assert len(events(folder, "diverged")) == len(answered) - 12 * 4 == len(paid) * weather_changes
    assert any("did not repeat" in flag for flag in results["flags"]) == weather_changes


def test_an_mcp_server_starts_afresh_for_each_episode(tmp_path, provider):
    write_study(tmp_path, provider.url, items=2, dispatch="concurrency = 1")
    edit(tmp_path, 'control = "plain"', 'control = "plain"\nalpha = 0.6')
    (tmp_path / "server.py").write_text(MCP_SERVER)
    edit(tmp_path, "[score]", '[agent]\nmcp = ["python", "server.py"]\n[score]')
    agent = scripted([("count", {"by": 2}), ("count", {"by": "x"}), ("count", {"by": 3})])
    provider.answer = lambda call: "yes" if results_in(call) else agent(call)
    found = means(run_plain(tmp_path))
    assert (found["score"], found["tool_errors"]) == (1, 1)
    assert {tuple(results_in(call)[::2]) for call in provider.calls} == {(), ("2", "5")}
    assert "server.py" in json.loads((tmp_path / "runs/1/lock.json").read_text())["digests"]["materials"]


def test_a_judge_can_see_the_transcript(tmp_path, provider):
    folder = shop_study(tmp_path, provider.url, more=CUSTOMER.format(url=provider.url))
    judge = 'kind = "judge"\nseat = "customer"\nprompt = "Grade: {{ transcript }}"'
    edit(folder, 'kind = "python"\nfunction = "shop.py:solved"', judge)
    agent = scripted([TEA])
    shown = 'Assistant calls add({"title": "tea"})\nTool: {"calls":1}\nAssistant: Done.'
    provider.answer = lambda call: f"Score: {int(shown in call.text)}" if "Grade" in call.text else agent(call)
    assert means(run_plain(folder))["score"] == 1


def test_preflight_gives_a_likely_cost_and_a_worst_case_that_holds(tmp_path, provider):
    verdict = equipoise.preflight(shop_study(tmp_path, provider.url, "max_steps = 3"))
    [cost] = [check["detail"] for check in verdict["checks"] if check["name"] == "cost"]
    assert "likely to cost" in cost and "worst case" in cost
    provider.answer = lambda call: Say(None, ("misbehave", {"how": "flood"}), usage=(len(call.raw), 20))
    results = run_plain(tmp_path)  # Under the default ceiling, which is that worst case.
    assert (results["units"]["failed"], results["spend_usd"] <= verdict["worst_case_usd"]) == (12, True)


def test_an_altered_transcript_does_not_verify(tmp_path, provider):
    provider.answer = scripted([TEA, TEA])
    run_plain(shop_study(tmp_path, provider.url))
    with closing(sqlite3.connect(tmp_path / "runs/ledger.sqlite")) as ledger, ledger:
        forged = "CAST(replace(CAST(content AS TEXT), 'Done.', 'Gone.') AS BLOB)"
        ledger.execute(f"UPDATE blobs SET content = {forged} WHERE CAST(content AS TEXT) LIKE '%is_agent%'")
    assert "its transcript was altered" in equipoise.verify(tmp_path)["mismatches"][0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("shop.py:Shop", "shop.py:Shp", 'there is no "Shp"'),
        ("shop.py:Shop", "shop.py:solved", "not a class"),
        ("shop.py:Shop", "Shop", "does not name a class"),
        ("[agent]", '[agent]\nmax_steps = "many"', "whole number"),
        ("[agent]", '[agent]\ndescriptions.ad = "x"', 'no tool "ad"'),
        ("[agent]", '[agent]\nuser = { seat = "nobody", system = "x" }', 'no seat "nobody"'),
        ("[prompt]", '[prompt]\nfollow_ups = ["Sure?"]', "agent.user"),
    ],
)
def test_a_faulty_agent_is_refused_before_any_call(tmp_path, old, new, words):
    edit(shop_study(tmp_path, "http://127.0.0.1:9"), old, new)
    with pytest.raises(InputError, match=words):
        equipoise.preflight(tmp_path)
