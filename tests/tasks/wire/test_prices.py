"""Our bills against those of a simulated provider that keeps its own account."""

import json
import re
from random import Random

import genai_prices
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import equipoise
from equipoise.errors import InputError
from equipoise.spec.prices import Price
from equipoise.spec.seats import Seat
from equipoise.tasks.preflight.pricing import as_quoted
from equipoise.tasks.wire.prices import PriceList
from equipoise.tasks.wire.requests import build_body, output_cap
from equipoise.units.messages import Prompt
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study

pytestmark = pytest.mark.slow

OWN_PRICE = "price = { input = 1.0, output = 2.0 }"
TIER_FACTORS = {"default": 1, "flex": 0.5, "priority": 3}
HOUSE_MODELS = {"house-small": (1, 2), "house-large": (7, 30)}
LONG_FROM = 60


def house_price(model):
    """The provider's own models cost twice as much once a prompt is long."""

    def at(factor):
        prompt, output = (rate * factor for rate in HOUSE_MODELS[model])
        long = f"over = {LONG_FROM}, input = {2 * prompt}, output = {2 * output}"
        return f"input = {prompt}, output = {output}, long_prompts = [{{ {long} }}]"

    return f"{{ {at(1)}, tiers = {{ flex = {{ {at(0.5)} }}, priority = {{ {at(3)} }} }} }}"


class Account:
    """Answers each call, chooses its tier and its usage, and bills it without any of our code."""

    def __init__(self, seed=0, account_tier="default", usage=None):
        self.usd, self._random, self._account_tier, self._usage = 0, Random(seed), account_tier, usage

    def __call__(self, call):
        body, random = call.body, self._random
        tier = {"auto": self._account_tier, "fast": "priority"}.get(asked := body.get("service_tier", "auto"), asked)
        tier = "default" if not self._usage and random.random() < 0.2 else tier
        cap = body.get("max_tokens") or body["max_output_tokens"]
        prompt, output = self._usage or (random.randint(1, len(call.raw)), random.choice([1, cap // 2, cap]))
        if body["model"] in HOUSE_MODELS:
            rates, factor = HOUSE_MODELS[body["model"]], TIER_FACTORS[tier] * (1 + (prompt > LONG_FROM))
            self.usd += (prompt * rates[0] + output * rates[1]) * factor / 1e6
        else:
            usage, context = genai_prices.Usage(input_tokens=prompt, output_tokens=output), {"service_tier": tier}
            listed = genai_prices.calc_price(usage, body["model"], provider_id="openai", price_context=context)
            self.usd += float(listed.total_price)
        lost = not self._usage and random.random() < 0.1  # It is billed, and then retried.
        return Say(None if lost else "yes", usage=(prompt, output), extra={"service_tier": tier})


def table(fields):
    return "{ " + ", ".join(f"{name} = {json.dumps(value)}" for name, value in fields.items()) + " }"


def with_arm_params(folder, params):
    edit(folder, 'hint = " HINT"', f'hint = " HINT"\nparams = {table(params)}')
    return folder


MODELS = st.sampled_from([*HOUSE_MODELS, "gpt-5.5", "gpt-5-mini"])
TIERS = st.sampled_from(["auto", "default", "flex", "priority"])
ARM = st.fixed_dictionaries({}, optional={"model": MODELS, "service_tier": TIERS, "max_tokens": st.integers(2, 400)})
SEAT = st.tuples(
    st.sampled_from(["openai-chat", "openai-responses", "anthropic"]),
    MODELS,
    st.fixed_dictionaries({"max_tokens": st.integers(2, 400)}, optional={"service_tier": st.just("default")}),
)


@settings(
    max_examples=20, phases=[Phase.generate], deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(
    seats=st.lists(SEAT, min_size=1, max_size=2),
    arms=st.lists(ARM, min_size=2, max_size=3),
    account_tier=st.sampled_from(["default", "priority"]),
    share=st.sampled_from([None, None, 0.05, 0.15, 0.3, 2]),
    seed=st.integers(0, 999),
)
def test_our_bill_is_the_server_s_and_never_over_the_ceiling(
    tmp_path_factory, provider, seats, arms, account_tier, share, seed
):
    folder = write_study(tmp_path_factory.mktemp("study"), items=5)
    lines = ['[items]\npath = "items.csv"\n[prompt]\nuser = "{{ question }} {{ hint }}"']
    lines += ['[score]\nkind = "exact"\ntarget = "answer"']
    lines += [f'[arms.a{at}]\nhint = "{at}"\nparams = {table(params)}' for at, params in enumerate(arms)]
    for at, (api, model, params) in enumerate(seats):
        lines += [f'[seats.s{at}]\napi = "{api}"\nbase_url = "{provider.url}"\nmodel = "{model}"\nsimulated = true']
        lines += [f"params = {table(params)}"]
        lines += [f"{'price' if name == model else f'prices.{name}'} = {house_price(name)}" for name in HOUSE_MODELS]
    (folder / "study.toml").write_text("\n".join([*lines, "[dispatch]\n"]))
    ceiling = equipoise.preflight(folder)["worst_case_usd"] * (share or 1)
    if share:
        edit(folder, "[dispatch]", f"[dispatch]\nceiling_usd = {ceiling}")
    provider.answer = account = Account(seed, account_tier)
    result = run_plain(folder)
    assert (result["spend_usd"] or 0) == pytest.approx(account.usd, rel=1e-9)
    assert account.usd <= ceiling
    if result["status"] == "stopped":
        assert "ceiling_usd" in result["reasons"][0]
    else:
        assert result["verification"]["verified"]


def test_an_arm_s_model_is_billed_at_its_own_list_price(tmp_path, provider):
    folder = with_arm_params(write_study(tmp_path, provider.url), {"model": "gpt-5.5"})
    edit(folder, '"simulated"', '"house-small"')
    provider.answer = account = Account(usage=(50, 20))
    result = run_plain(folder)
    assert result["spend_usd"] == pytest.approx(account.usd) == 10 * (50 * 1 + 20 * 2 + 50 * 5 + 20 * 30) / 1e6
    assert result["verification"]["verified"]


@pytest.mark.parametrize("price", ["", "price = { input = 5, output = 30 }"])
@pytest.mark.parametrize(("asked", "account_tier"), [("fast", "default"), ("flex", "default"), ("auto", "priority")])
def test_the_tier_that_the_reply_names_is_billed(tmp_path, provider, price, asked, account_tier):
    folder = with_arm_params(write_study(tmp_path, provider.url, 6), {"service_tier": asked})
    edit(folder, '"simulated"', '"gpt-5.5"')
    edit(folder, OWN_PRICE, price)
    provider.answer = account = Account(account_tier=account_tier, usage=(50, 20))
    result = run_plain(folder)
    assert (result["spend_usd"], result["verification"]["verified"]) == (pytest.approx(account.usd), True)


@pytest.mark.parametrize("prompt_tokens", [272_000, 272_001])
def test_a_long_prompt_is_reserved_and_billed_at_its_list_price(tmp_path, provider, prompt_tokens):
    folder = write_study(tmp_path, provider.url, 6, seat=f"prompt_tokens = {prompt_tokens}")
    edit(folder, '"simulated"', '"gpt-5.5"')
    edit(folder, OWN_PRICE, "")
    edit(folder, "max_tokens = 20", 'max_tokens = 20, service_tier = "default"')
    provider.answer = account = Account(usage=(prompt_tokens, 20))
    quoted = equipoise.preflight(folder)["worst_case_usd"]
    result = run_plain(folder)
    assert result["spend_usd"] == quoted == pytest.approx(account.usd)
    assert result["verification"]["verified"]


def test_anthropic_s_fast_mode_is_read_from_the_usage(tmp_path, provider):
    folder = with_arm_params(write_study(tmp_path, provider.url, 6, api="anthropic"), {"speed": "fast"})
    edit(folder, "output = 2.0", "output = 2.0, tiers.fast = { input = 6, output = 12 }")
    usage = {"input_tokens": 10, "output_tokens": 5, "service_tier": "standard"}
    provider.answer = lambda call: Say("yes", extra={"usage": usage | {"speed": call.body.get("speed", "standard")}})
    assert run_plain(folder)["spend_usd"] == pytest.approx(6 * (20 + 120) / 1e6)


@pytest.mark.parametrize(
    ("params", "cure"), [({"model": "other"}, 'prices."other"'), ({"service_tier": "priority"}, "tiers.priority")]
)
def test_what_has_no_price_is_never_billed_at_the_seat_s(tmp_path, provider, params, cure):
    folder = with_arm_params(write_study(tmp_path, provider.url, 6, dispatch="ceiling_usd = 1"), params)
    with pytest.raises(InputError, match=re.escape(cure)):
        run_plain(folder)
    assert not provider.calls
    edit(folder, "ceiling_usd = 1", "")
    assert run_plain(folder)["spend_usd"] is None


def test_each_of_several_replies_is_reserved():
    seat, params = Seat(model="m", price=Price(input=1, output=2)), {"max_tokens": 20, "n": 8}
    tariff = PriceList(seat).tariff(build_body(seat, Prompt.of('Is "service_tier": "flex" cheap?'), params))
    assert tariff.worst(10, output_cap(params)) == (10 + 8 * 20 * 2) * 10**6


@pytest.mark.parametrize("place", ["arms.hinted", "factors.tone.warm"])
@pytest.mark.parametrize("param", ["stream = true", "n = 8", "messages = []", 'api_key = "sk-1"'])
def test_no_arm_sends_a_parameter_that_a_seat_may_not(tmp_path, provider, place, param):
    folder = write_study(tmp_path, provider.url)
    edit(folder, 'hint = " HINT"', f'hint = " HINT"\nparams = {{ {param} }}')
    if place != "arms.hinted":
        edit(folder, "[arms.hinted]", "[factors.tone.warm]")
        edit(folder, "[arms.plain]", "[factors.tone.plain]")
        edit(folder, 'treatment = "hinted"', 'factor = "tone"\ntreatment = "warm"')
    with pytest.raises(InputError, match=rf'{place}\.params: "{param.split()[0]}" is not a parameter'):
        run_plain(folder)
    assert not provider.calls


def test_with_no_ceiling_a_run_spends_no_more_than_its_quote(tmp_path, provider):
    folder = write_study(tmp_path, provider.url, seat="prompt_tokens = 10")
    verdict = equipoise.preflight(folder)
    assert verdict["ceiling_usd"] == verdict["worst_case_usd"] == pytest.approx(20 * 50 / 1e6)
    provider.answer = lambda call: Say(None if call.nth == 1 and "3" in call.text else "yes", usage=(10, 20))
    for _ in range(2):
        assert (run_plain(folder)["status"], len(provider.calls)) == ("stopped", 20)
    edit(folder, "[dispatch]", "[dispatch]\nceiling_usd = 1")
    assert (run_plain(folder)["status"], len(provider.calls)) == ("complete", 22)


def test_a_run_that_costs_its_whole_quote_finishes(tmp_path, provider):
    folder = with_arm_params(
        write_study(tmp_path, provider.url, 6, seat="prompt_tokens = 10\nprices.large = { input = 70, output = 90 }"),
        {"model": "large"},
    )
    provider.answer = lambda call: error(429) if call.nth == 1 and "1" in call.text else Say("yes", usage=(10, 20))
    quoted = equipoise.preflight(folder)["worst_case_usd"]
    result = run_plain(folder)
    assert (result["status"], result["spend_usd"]) == ("complete", quoted)


@pytest.mark.parametrize(("model", "input_usd"), [("gpt-4o", 2.5), ("unlisted", 1)])
def test_a_lock_with_one_price_a_seat_still_prices_every_arm(tmp_path, model, input_usd):
    study = equipoise.load_study(with_arm_params(write_study(tmp_path), {"model": model}))
    frozen = as_quoted(study, {"seats": [{"seat": "small"}], "worst_case_usd": 0.25})
    assert frozen.spec.seats["small"].prices[model].input == input_usd
    assert frozen.spec.dispatch.ceiling_usd == 0.25
