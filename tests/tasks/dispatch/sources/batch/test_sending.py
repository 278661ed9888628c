"""What goes into a batch, what comes out of it, and what that costs."""

import json
from collections import Counter

import pytest
from anthropic.types.messages.batch_create_params import BatchCreateParams as AnthropicBatch
from openai.types.batch_create_params import BatchCreateParams as OpenAiBatch
from pydantic import TypeAdapter

import equipoise
from equipoise.errors import InputError
from equipoise.flows.pilots import pilot_study
from equipoise.flows.runs import stored_run
from equipoise.tasks.critic import critique_study
from equipoise.tasks.dispatch.batches import gather
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.wire.prices import Tariff
from tests.batch_provider import EXPIRED, NO_LINE
from tests.provider import Say, error
from tests.support import edit, exported, run_plain, write_study
from tests.tasks.dispatch.sources.batch.studies import APIS, HALF_PRICE, batch_study, finished, sizes, worst_case
from tests.tasks.wire.test_requests import VENDORS, whole

SEAT = """
[seats.{name}]
base_url = "{url}"
model = "{name}"
simulated = true
params = {{ max_tokens = 20 }}
price = {{ input = 1.0, output = 2.0 }}
batch = {batch}
"""


def with_a_seat_for_each_arm(folder, provider, batch, **parts):
    more = SEAT.format(name="other", url=provider.url, batch=batch) + "[contract]\nseat = true\n"
    more += "spans = [{ after = '?' }]"
    batch_study(folder, provider, more=more, **parts)
    edit(folder, 'hint = ""', 'hint = ""\nseat = "other"')
    edit(folder, 'hint = " HINT"', 'hint = " HINT"\nseat = "small"')
    return folder


@pytest.mark.parametrize("api", VENDORS)
def test_a_batch_holds_the_frozen_bytes_fits_the_vendor_s_types_and_costs_half(tmp_path, provider, api):
    folder, lines = batch_study(tmp_path / "study", provider, api), []
    quoted = equipoise.preflight(folder)["worst_case_usd"]
    provider.is_ready = lambda batch: any("waiting for 1 batch with 0/20 calls finished" in line for line in lines)
    result = run_plain(folder, control=Control(lambda progress: lines.append(str(progress))))

    [batch] = provider.batches
    assert finished(result) and result["contrasts"][0]["estimate"] == -1 and not provider.calls + provider.probes
    assert result["spend_usd"] == pytest.approx(20 * HALF_PRICE) and result["assumed_usd"] == 0
    assert quoted == pytest.approx(sum(map(worst_case, batch.calls.values())))
    assert {unit["latency_s"] for unit in exported(folder)} == {None}
    with stored_run(folder) as (run, _):
        frozen = [call["request"] for call in run.attempts(bodies=True)]
    assert sorted(frozen) == sorted(call.raw for call in batch.calls.values())
    assert api == "anthropic" or all(body in provider.files["file-0"] for body in frozen)
    checks = [(AnthropicBatch if api == "anthropic" else OpenAiBatch, batch.request)]
    for kind, body in checks + [(VENDORS[api][0], json.loads(body)) for body in frozen[:2]]:
        types = TypeAdapter(kind)
        assert whole(types.validate_python(body)) == body


@pytest.mark.parametrize("api", APIS)
def test_dead_calls_go_in_a_second_batch_and_what_was_never_sent_uses_no_attempt(tmp_path, provider, api):
    fates = {
        "Question 0?": [error(500)],
        "Question 1?": [error(500), error(500)],
        "Question 2?": [NO_LINE],
        "Question 3?": [error(429), EXPIRED, error(500)],
        "Question 4?": [error(400, "prompt is too long")],
        "Question 5?": [error(400), error(429)],
    }
    provider.answer = lambda call: [*fates.get(call.text, ()), *["yes"] * 4][call.nth - 1]
    folder = batch_study(tmp_path / "study", provider, api)
    result = run_plain(folder)

    assert (result["status"], result["verification"]["mismatches"]) == ("unreliable", [])  # An arm lost a fifth.
    assert sizes(provider) == [20, 5, 2, 1] and not provider.calls + provider.probes
    assert (result["units"]["scored"], result["units"]["dropped"], result["retried"]) == (18, 2, 5)
    causes = [(call["attempt"], call["cause"]) for call in exported(folder, "attempts") if call["item"] == "q3"]
    assert Counter(causes) == Counter([(1, "throttled"), (1, "unsent"), (1, "server_error"), (2, "ok"), (1, "ok")])
    # Four faults of the server and a missing line, which may all have been billed.
    assumed = 5 * worst_case(next(call for call in provider.batches[3].calls.values()))
    assert result["assumed_usd"] == pytest.approx(assumed)
    assert result["spend_usd"] == pytest.approx(18 * HALF_PRICE + assumed)


def test_model_failures_to_be_retried_share_the_second_batch_and_a_judge_gets_its_own(tmp_path, provider):
    def answer(call):
        if call.body["model"] == "judge":
            return "GRADE: 1"
        return {"Question 0?": error(500), "Question 1?": Say("ye", finish="length")}.get(
            call.nth == 1 and call.text, "yes"
        )

    provider.answer = answer
    more = SEAT.format(name="judge", url=provider.url, batch="true")
    folder = batch_study(tmp_path / "study", provider, rules='on_model_failure = "retry"', more=more)
    edit(
        folder,
        'kind = "exact"\ntarget = "answer"',
        'kind = "judge"\nseat = "judge"\nprompt = "Grade {{ reply }}"\nrange = [0, 1]',
    )
    assert finished(run_plain(folder)) and sizes(provider) == [20, 2, 20] and not provider.calls


@pytest.mark.parametrize(("limit", "most"), [("MOST_CALLS", 7), ("MOST_BYTES", 7 * 305)])
def test_a_large_stage_is_split_between_blocks(tmp_path, provider, monkeypatch, limit, most):
    monkeypatch.setattr(gather, limit, most)
    provider.is_ready = lambda batch: len(provider.batches) == 4
    assert finished(run_plain(batch_study(tmp_path / "study", provider))) and sizes(provider) == [6, 6, 6, 2]
    for batch in provider.batches:
        assert set(Counter(call.text.removesuffix(" HINT") for call in batch.calls.values()).values()) == {2}


def test_a_full_queue_gets_smaller_batches(tmp_path, provider):
    def refuse_large(batch):
        if len(batch.calls) > 6:
            batch.status, batch.errors = "failed", [{"code": "token_limit_exceeded", "message": "Enqueued limit"}]

    provider.on_create = refuse_large
    result = run_plain(batch_study(tmp_path / "study", provider))
    assert finished(result) and result["retried"] == 0 and sizes(provider)[:3] == [20, 10, 4]
    assert sum(len(batch.answered) for batch in provider.batches) == 20


@pytest.mark.parametrize("batch", ["true", "false"])
def test_blocks_that_lie_on_two_seats_stay_whole_under_the_ceiling(tmp_path, provider, batch):
    provider.answer = lambda call: Say("yes", usage=(150, 20))
    folder = with_a_seat_for_each_arm(tmp_path / "study", provider, batch, dispatch="ceiling_usd = 0.0014")
    stopped = run_plain(folder)
    sent = [*provider.calls, *(call for one in provider.batches for call in one.calls.values())]
    assert "ceiling_usd" in stopped["reasons"][0] and 0.001 < stopped["spend_usd"] <= 0.0014
    assert set(Counter(call.text.removesuffix(" HINT") for call in sent).values()) == {2}
    assert bool(provider.calls) == (batch == "false")

    edit(folder, "ceiling_usd = 0.0014", "ceiling_usd = 1")
    result = run_plain(folder)
    assert finished(result) and len(provider.calls) + sum(sizes(provider)) == 20
    assert result["spend_usd"] == pytest.approx((20 if batch == "false" else 10) * 95e-6 + 10 * 95e-6)


def test_a_declared_prompt_size_is_not_trusted_with_a_whole_batch(tmp_path, provider):
    provider.answer = lambda call: Say("yes", usage=(150, 20))
    folder = batch_study(tmp_path / "study", provider, seat="prompt_tokens = 5", dispatch="ceiling_usd = 0.001")
    assert run_plain(folder)["status"] == "stopped" and 0 < sum(sizes(provider)) * 95e-6 <= 0.001


def test_a_seat_is_not_given_up_for_money_that_a_batch_may_give_back(tmp_path, provider):
    more = SEAT.format(name="other", url=provider.url, batch="false")
    parts = {"more": more, "rules": 'give_up = ["other"]', "dispatch": "ceiling_usd = 0.0025"}
    result = run_plain(batch_study(tmp_path / "study", provider, **parts))
    assert finished(result) and result["units"]["scored"] == 40 and len(provider.calls) == 20


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"api": "openrouter"}, "no batch API"),
        ({"seat": 'batch = true\nserver = "vllm"'}, "no batch API"),
        ({"dispatch": 'work_pool = "pool"'}, "work_pool"),
    ],
)
def test_batches_are_refused_where_they_cannot_work(tmp_path, parts, cause):
    with pytest.raises(InputError, match=rf"seats\.small.*{cause}"):
        equipoise.load_study(write_study(tmp_path, **{"seat": "batch = true"} | parts))


def test_a_contrast_of_latency_is_refused(tmp_path, provider):
    verdict = equipoise.preflight(batch_study(tmp_path, provider, more='measure = "latency_s"'))
    assert not verdict["go"] and "latency" in verdict["problems"][0]


def test_pilots_and_critiques_which_cannot_be_resumed_use_no_batch(tmp_path, provider):
    study = equipoise.load_study(batch_study(tmp_path, provider))
    for apart in (pilot_study(study, 2, None), critique_study(study, ["small"])):
        assert study.spec.seats["small"].batch and not apart.spec.seats["small"].batch


def test_the_verifier_catches_a_batch_that_was_billed_at_the_whole_price(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(Tariff, "of", lambda seat, *_, of=Tariff.of: of(seat.model_copy(update={"batch": False})))
    mismatches = run_plain(batch_study(tmp_path / "study", provider))["verification"]["mismatches"]
    assert any("charged 20000000 picodollars, and its reply gives 10000000" in one for one in mismatches)
