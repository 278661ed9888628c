"""A program written against a release keeps working: each release's surface.json is held against today's code."""

import json
import re
import tomllib
from hashlib import sha256

import click
import pytest

import equipoise
from equipoise.cli.main import equipoise as group
from tests import surface
from tests.releases import RELEASES, json_keys, lost_keys
from tests.support import program

# Every key of the first release, outside the tables of the five larger adapters. Nothing is sent.
EVERY_KEY = """
name = "every-key"
question = "Does it load?"
adapter = "prompt"
seed = 1
draws = 2
items = { path = "items.csv", sha256 = "DIGEST", id = "id", cluster = "topic", limit = 2 }
critic = { seats = ["judge"] }
[prompt]
system = "Be brief."
user = "{{ question }}"
messages = [{ role = "user", content = "Hello." }, { role = "assistant", content = "Hello." }]
tools = [{ name = "submit", description = "Answer.", parameters = { type = "object" } }]
require_tool = "submit"
json_schema = { type = "object" }
cut_off_fails = false
[arms]
a = { params = { temperature = 0 }, seat = "small", lora = "one" }
b = { seat = "small" }
[factors.tone]
mild = { params = { temperature = 1 }, seat = "small", lora = "one" }
harsh = { seat = "small" }
[score]
kind = "KIND"
target = "answer"
better = "lower"
range = [0, 1]
choices = ["1", "2"]
tolerance = 0.5
pattern = '(\\d)'
field = "answer"
function = "mine.py:score"
seat = "judge"
prompt = "{{ reply }}"
[seats.judge]
api = "openrouter"
model = "simulated"
base_url = "http://127.0.0.1:9/v1"
route = ["upstream"]
[seats.small]
api = "API"
model = "simulated"
base_url = "http://127.0.0.1:9/v1"
server = "vllm"
api_key_env = "MY_KEY"
api_key_secret = "my-key"
params = { max_tokens = 20 }
price = { input = 1, output = 2, cache_read = 0.1, cache_write = 1.25 }
prompt_tokens = 100
route = []
loras = ["one"]
context = 2048
simulated = true
requests_per_minute = 60
tokens_per_minute = 6000
concurrency = 2
shared_limit = "shared"
[rules]
on_model_failure = "retry"
max_dropped = 1
give_up = ["small"]
void_under = [{ measure = "score", arm = "a", stage = "answer", floor = 0.1 }]
void_if_all_best = true
limits = ["It is simulated."]
[contract]
spans = [{ name = "one", after = "a", before = "b", role = "user" }, { name = "two", pattern = "(c)" }]
params = ["temperature"]
seat = true
equal_bytes = true
banned = ["secret"]
aa_test = true
formats = ["anthropic"]
stacks = ["mine.py:score"]
[dispatch]
concurrency = 2
timeout_s = 10
ceiling_usd = 1
daily_cap_usd = 2
max_reply_bytes = 1000
max_throttle_s = 10
max_outage_s = 10
approval = true
schedule = "0 6 * * *"
ledger = "postgresql://127.0.0.1:9/ledger"
work_pool = "pool"
workers = 2
[[contrasts]]
name = "interaction"
treatment = "a"
control = ["b"]
minus = { treatment = "mild", control = "harsh" }
[[contrasts]]
name = "tone"
factor = "tone"
treatment = "harsh"
control = "mild"
test = "stratified_permutation"
alternative = "less"
alpha = 0.1
level = 0.9
family = "all"
by = "seat"
stage = "answer"
measure = "score"
strata = ["seat", "item", "variant"]
subsets = { first = { topic = "t1" } }
exact_up_to = 8
samples = 100
replicates = 100
"""
KINDS = ["exact", "contains", "choice", "number", "regex", "json", "value", "judge", "python"]
APIS = ["openai-chat", "openrouter", "openai-responses", "anthropic", "local"]


MEANT = [
    # These served rulebook 1, and no manual showed them.
    r"[/ ](rulebook|under|assume_symmetry|assume_shift|normal_detectable) is gone",
    # The direction now comes from the logs. The changelog has the upgrade step.
    r"compare.*better",
]
# Over a tenth of an arm has no grade, which now makes a run unreliable. The changelog has the upgrade step.
MEANT_EXIT_CODES = {("judge", "analyze"): 5}


def unmeant_breaks(old, new):
    return [found for found in surface.breaks(old, new) if not re.search("|".join(MEANT), found)]


def recorded(release):
    return json.loads((release / "surface.json").read_bytes())


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


def leaves(value, path=()):
    if isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict)):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def test_python_names_and_signatures_hold(release, tmp_path):
    assert unmeant_breaks(recorded(release)["python"], surface.python_names()) == []
    assert unmeant_breaks(recorded(release)["study"], surface.study_attributes(tmp_path)) == []


def test_commands_and_flags_hold(release):
    assert unmeant_breaks(recorded(release)["commands"], surface.commands()) == []


def test_the_schema_offers_every_key_and_word(release):
    assert unmeant_breaks(recorded(release)["study keys"], surface.study_keys()) == []


@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(one, name, id=f"{one.name}-{name}") for one in RELEASES for name in recorded(one)["sessions"]],
)
def test_exit_codes_and_json_keys_hold(release, name, tmp_path):
    if name == "template-chess":
        program("stockfish")
    now = surface.session(release / f"{name}.tar.xz", tmp_path)
    for line, old in recorded(release)["sessions"][name].items():
        code = MEANT_EXIT_CODES.get((name, line), old["exit code"])
        assert (line, now[line]["exit code"], lost_keys(old["keys"], now[line]["keys"])) == (line, code, [])


# The release let each kind of scorer, and each API, have the keys of the others.
@pytest.mark.parametrize(("kind", "api"), list(zip(KINDS, APIS * 2, strict=False)))
def test_a_study_with_every_key_loads_and_an_adapter_can_read_them(kind, api, tmp_path):
    (tmp_path / "items.csv").write_bytes(items := b"id,topic,question,answer\nq1,t1,One?,1\nq2,t2,Two?,2\n")
    (tmp_path / "mine.py").write_text("def score(text, fields):\n    return 1\n")
    text = EVERY_KEY.replace("KIND", kind).replace("API", api).replace("DIGEST", sha256(items).hexdigest())
    if api == "local":
        text = text.replace('base_url = "http://127.0.0.1:9/v1"\nserver', "server")
    (tmp_path / "study.toml").write_text(text)
    study = equipoise.load_study(tmp_path)
    written = tomllib.loads(text)
    del written["prompt"]
    # Of [score] and a seat, what is read is what every kind and API has.
    written["score"] = {key: written["score"][key] for key in ("kind", "better")}
    written["seats"] = {"small": {key: written["seats"]["small"][key] for key in ("api", "model", "params", "price")}}
    read = {path: surface.attribute(study.spec, path) for path, _ in leaves(written)}
    assert read == dict(leaves(written))


def test_that_study_has_every_key_of_the_first_release():
    def named(place):
        return re.sub(
            r"^(arms|seats)\.\w+|^(factors)\.\w+\.\w+", lambda m: f"{m[1]}.*" if m[1] else "factors.*.*", place
        )

    present = {named(place.replace("[]", "")[1:]) for place in json_keys(tomllib.loads(EVERY_KEY))}
    adapters = tuple(name.replace("-", "_") for name in surface.ADAPTERS[1:])
    keys = {key for key in recorded(RELEASES[0])["study keys"] if not key.startswith(adapters)}
    assert len(keys) > 100 and keys - present == set()


@pytest.mark.parametrize(
    ("planted", "told"),
    [
        (lambda folder, *, run=None, more=1: None, None),
        (lambda folder, run=None: None, None),
        (lambda folder: None, "run is gone"),
        (lambda path, *, run=None: None, "folder is gone"),
        (lambda *, folder, run=None: None, "folder can no longer be passed"),
        (lambda more=1, folder=".", *, run=None: None, "folder can no longer be passed"),
        (lambda folder, *, run=1: None, "the default of run"),
        (lambda folder, *, more, run=None: None, "more is new, and required"),
    ],
)
def test_a_changed_signature_is_caught(planted, told, monkeypatch):
    monkeypatch.setitem(vars(equipoise), "verify", lambda folder, *, run=None: None)
    old = surface.python_names()
    monkeypatch.setitem(vars(equipoise), "verify", planted)
    found = surface.breaks(old, surface.python_names())
    assert told in "".join(found) if told else found == []


def test_a_lost_name_attribute_or_exit_code_is_caught(monkeypatch):
    old = surface.python_names()
    monkeypatch.delattr(equipoise.Row, "usable")
    monkeypatch.setattr(equipoise.Stopped, "exit_code", 1)
    monkeypatch.setattr(equipoise, "__all__", [name for name in equipoise.__all__ if name != "power"])
    assert surface.breaks(old, surface.python_names()) == [
        "/equipoise.power is gone",
        "/equipoise.Row/members/usable is gone",
        "/equipoise.Stopped/exit_code was 4, and is 1",
    ]


def test_a_lost_flag_or_a_new_required_one_is_caught(monkeypatch):
    old, verify = surface.commands(), group.get_command(click.Context(group), "verify")
    kept = [one for one in verify.params if "--run" not in one.opts]
    monkeypatch.setattr(verify, "params", [*kept, click.Option(["--more"]), click.Option(["--key"], required=True)])
    assert surface.breaks(old, surface.commands()) == [
        "/verify/flags/--run is gone",
        "/verify/required: --key is now required",
    ]


def test_a_lost_or_retyped_json_key_is_caught():
    old = json_keys({"contrasts": [{"p": 0.5}], "run": 1})
    assert lost_keys(old, json_keys({"contrasts": [{"p": 1, "more": 2}], "run": 2, "more": 3})) == []
    assert lost_keys(old, json_keys({"contrasts": [{"p_value": 0.5}], "run": "1"})) == [
        ".contrasts[].p is gone",
        ".run was number, and is string",
    ]
