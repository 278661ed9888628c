"""The protocol against a real llama.cpp server and a real model."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import equipoise
from equipoise.flows.pilots import pilot_study
from equipoise.processes.children import answers, free_port
from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.local import models
from equipoise.tasks.local.models import LocalFiles, local_files
from equipoise.tasks.local.server import llama_server
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.replies import parse
from equipoise.tasks.wire.requests import addressed, build_body
from equipoise.units.messages import Prompt, Tool
from tests.support import LOCAL_MODEL, edit, events, exported, program, run_plain, shared, until

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
# The hash of the file that the first release made of the model.
RELEASED_F32 = "6a6a1960551bbab5f4f15b11fe65a3a4067fd998f08627095e01e0d826365b49"
ASK = Prompt.of("What is the capital of France?")


@pytest.fixture(scope="module")
def send():
    seat = Seat(api="local", model=LOCAL_MODEL)
    program("llama-server")
    with llama_server(local_files("small", seat, Path()), "small", 512, 1, "llama-server") as (address, name):
        assert name == "llama-server"

        async def ask(prompt, cap, api):
            served = seat.model_copy(update={"base_url": address, "api": api})
            async with Transport() as transport:
                body = build_body(served, prompt, {"temperature": 0, "max_tokens": cap})
                client = Client(served, transport, timeout_s=240)
                return parse(served.wire, await client.exchange(addressed(served, body)))

        yield lambda prompt, cap, api="local": asyncio.run(ask(prompt, cap, api))


each_format = pytest.mark.parametrize("api", ["local", "openai-responses", "anthropic"])


@each_format
def test_text_comes_with_its_usage(send, api):
    response = send(Prompt.of(ASK.messages[0].content, "Be brief."), 20, api)
    assert (response.cause, "Paris" in response.reply.text, response.reply.cut_off) == ("ok", True, False)
    assert (response.usage.prompt, response.served["model"]) == (24, "small")


@each_format
def test_the_cap_cuts_a_reply_off(send, api):
    response = send(ASK, 2, api)
    assert (response.reply.text, response.usage.output) == ("The capital", 2)
    assert response.reply.cut_off == (api != "openai-responses")  # Preflight warns of that.


def test_a_schema_is_followed(send):
    assert json.loads(send(Prompt(ASK.messages, schema=CITY), 30).reply.text)["city"] in ("Paris", "Rome")


@each_format
def test_a_required_tool_is_called(send, api):
    asked = Prompt.of("Call name_city with the capital of France.")
    [call] = send(
        Prompt(asked.messages, [Tool("name_city", "Name a city.", CITY)], "name_city"), 60, api
    ).reply.tool_calls
    assert (call.name, list(call.arguments)) == ("name_city", ["city"])


@each_format
def test_a_prompt_over_the_context_can_never_be_served(send, api):
    assert send(Prompt.of("word " * 2000), 8, api).cause == "too_long"


def test_a_study_runs_quantised_on_the_binding_and_the_users_llama_variables_stay_out(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "for-another-server")
    equipoise.init("prompt", folder := tmp_path / "s")
    (folder / "items.jsonl").write_bytes(shared("data/gsm8k/test_200.jsonl").read_bytes())
    edit(folder, '"items.csv"', '"items.jsonl"\nlimit = 5')
    edit(folder, "I think it is {{ wrong }}.", "Give the number alone.")
    edit(folder, '"contains"', '"number"')
    edit(folder, "max_tokens = 200", "max_tokens = 3")
    result = run_plain(folder)
    assert result["units"]["scored"] + result["units"]["failed"] == 10
    assert all(unit["text"] for unit in exported(folder))
    [model] = events(folder, "model")
    assert (model["server"], model["weights"], len(model["sha256"][0])) == ("xllamacpp", "q8_0", 64)


def test_a_run_that_the_first_release_began_resumes_on_its_own_file_and_server(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "for-another-server")
    equipoise.init("prompt", folder := tmp_path / "s")
    edit(folder, '"items.csv"', '"items.csv"\nlimit = 5')
    edit(folder, "max_tokens = 200", "max_tokens = 1")
    with monkeypatch.context() as release:
        release.setenv("EQUIPOISE_LLAMA_SERVER", program("llama-server"))
        release.setattr(models, "DEFAULT_WEIGHTS", "f32")
        release.setattr(models, "LocalFiles", lambda model, loras, weights: LocalFiles(model, loras))
        release.setattr("equipoise.flows.protocol.finish", lambda *given: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_plain(folder)
    assert run_plain(folder)["verification"]["verified"]
    began, resumed = events(folder, "model")
    assert (began["weights"], resumed["weights"], resumed["server"]) == (None, "f32", "llama-server")
    assert began["sha256"] == resumed["sha256"] == [RELEASED_F32]


def test_a_server_of_ones_own_that_is_missing_is_named(monkeypatch):
    monkeypatch.setenv("EQUIPOISE_LLAMA_SERVER", "/nowhere/llama-server")
    with (
        pytest.raises(equipoise.InputError, match="EQUIPOISE_LLAMA_SERVER: there is no program"),
        llama_server(LocalFiles(Path("model.gguf")), "small", 512, 1),
    ):
        pass


def test_a_missing_model_names_its_place(tmp_path):
    with pytest.raises(equipoise.InputError, match=r"seats\.small\.model: there is no file"):
        local_files("small", Seat(api="local", model="missing.gguf"), tmp_path)


def test_a_server_ends_with_the_process_that_started_it_even_by_kill_9(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}/"
    code = f"""
import sys, time, pathlib
from equipoise.processes.children import child
command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "{port}"]
with child(command, log=pathlib.Path("log"), ready=lambda: True):
    time.sleep(120)
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        try:
            until(lambda: answers(url))
        finally:
            os.kill(parent.pid, signal.SIGKILL)
    until(lambda: not answers(url), 30)


@pytest.mark.parametrize(("local", "model"), [(True, "own/model"), ("other/model", "other/model")])
def test_a_pilot_puts_a_named_model_in_a_seat_that_is_local_already(tmp_path, local, model):
    equipoise.init("prompt", tmp_path)
    edit(tmp_path, LOCAL_MODEL, "own/model")
    [seat] = pilot_study(equipoise.load_study(tmp_path), 2, local).spec.seats.values()
    assert (seat.model, seat.params["max_tokens"]) == (model, 200)
