"""A small retrieval application: find the best passages, and have a model answer from them."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

PASSAGES = Path(__file__).with_name("passages.txt").read_text("utf-8").splitlines()
# The local model is free. This made-up price shows how an application reports its cost.
USD_A_TOKEN = 1e-6


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


def ask_model(prompt: str) -> Any:
    body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 200}
    url = os.environ["EQUIPOISE_URL_SMALL"] + "/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def answer(messages: list[dict[str, str]], params: dict[str, Any]) -> dict[str, Any]:
    question = messages[-1]["content"]
    found = sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(question)))[: params["passages"]]
    reply = ask_model("\n".join([*found, f"Question: {question} Answer in a few words."]))
    choice = reply["choices"][0]
    if choice["finish_reason"] == "length":  # Equipoise cannot see this cap, so the application must report it.
        raise RuntimeError("the output cap cut the model's reply off")
    return {
        "text": choice["message"]["content"],
        "cost_usd": reply["usage"]["total_tokens"] * USD_A_TOKEN,
        "fields": {"retrieved": found},
    }
