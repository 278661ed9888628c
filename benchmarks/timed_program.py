"""A program that times its own calls. It uses little CPU, since 64 of it share the machine with the proxy."""

import json
import os
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit


def answer(messages, params):
    Path(f"{os.getpid()}.ready").touch()
    while len(list(Path().glob("*.ready"))) < params["at_once"]:  # No call is timed while processes still start.
        time.sleep(0.5)
    connection = HTTPConnection(urlsplit(params.get("url") or os.environ["OPENAI_BASE_URL"]).netloc)
    headers = {"authorization": f"Bearer {'none' if 'url' in params else os.environ['OPENAI_API_KEY']}"}
    began = time.perf_counter()
    for step in range(params["calls"]):
        body = {"model": "simulated", "messages": [*messages, {"role": "user", "content": f"Step {step}."}]}
        connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), headers)
        text = json.load(connection.getresponse())["choices"][0]["message"]["content"]
    return {"text": text, "fields": {"call_s": (time.perf_counter() - began) / params["calls"]}}
