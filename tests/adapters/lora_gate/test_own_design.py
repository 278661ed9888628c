"""A gate whose files share no text with the template. Its prose is drawn at random, and every reply is simulated."""

import json
import re
from hashlib import sha256
from random import Random

from tests.support import assert_page_shows, published, run_plain, text_shared_with_template

SEA = re.findall(r"\w+", "gull keel brine reef squall mast hull swell foam tide wharf drifts groans heaves over under")
OFFICE = re.findall(r"\w+", "quarterly synergy metrics leverage stakeholder bandwidth deliverable roadmap visibility")
STUDY = """
question = "Which sea-story adapter do we release?"
draws = 4
adapter = "lora_gate"
[lora_gate]
seeds = [1234, 5678, 9012, 3456]
beats = 5
band = [40, 60]
default = "long"
user = "Continue from: {{{{ beat }}}}"
system = "Tell sea stories."
corpus = "sea.txt"
loss.path = "loss.csv"
provenance = {{ commit = "4f2a", label = "sea" }}
voice = {{ chunk_chars = 500, least_chars = 500 }}
[arms]
plain = {{}}
short.lora = "checkpoint-20"
long.lora = "checkpoint-40"
[seats.gpu]
simulated = true
base_url = "{url}"
server = "vllm"
model = "skiff-1b"
params.max_tokens = 99
loras = ["checkpoint-20", "checkpoint-40"]
price = {{ output = 0, input = 0 }}
"""


def own_design(folder, url):
    random = Random(0)
    passages = [" ".join(random.choices(SEA, k=50)) for _ in range(30)]
    pairs = [
        {"response": text, "beat": f"{SEA[at % 9]} {SEA[at % 7 + 9]}", "split": "train" if at < 25 else "held_out"}
        | {"id": at, "work": "sea"}
        for at, text in enumerate(passages)
    ]
    files = {"sea.txt": "\n".join(passages[:25]), "pairs.jsonl": "\n".join(map(json.dumps, pairs))}
    hashes = {name: sha256(text.encode()).hexdigest() for name, text in files.items()}
    record = {"sha256": hashes, "commit": "4f2a", "label": "sea", "counts": {"held_out": 5, "train": 25}}
    files |= {"provenance.json": json.dumps(record), "study.toml": STUDY.format(url=url)}
    files["loss.csv"] = "step,eval_loss\n10,3.2\n20,3.1\n30,3.05\n40,3.0\n"
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return passages[0].split()


def test_a_default_that_copies_is_not_disqualified_but_displaced_and_the_manual_shows_the_export(tmp_path, provider):
    trained = own_design(folder := tmp_path / "own", provider.url)

    def answer(call):
        beat, model = call.text.rpartition(": ")[2].split(), call.body["model"]
        random = Random(f"{beat}{call.body['seed']}{model}")
        if model == "skiff-1b":
            return " ".join(beat + random.choices(OFFICE + SEA[:4], k=random.randint(25, 42)))
        copied = trained[:14] * (model == "checkpoint-40" and random.random() < 0.4)
        return " ".join(beat + copied + random.choices(SEA, k=48 - len(copied)))

    provider.answer = answer
    provider.pages["/v1/models"] = {"data": [{"id": f"checkpoint-{step}", "parent": "base"} for step in (20, 40)]}
    assert text_shared_with_template(folder, "lora_gate") == set()
    results = run_plain(folder)
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], ["adapter.sections"])
    assert {call.body["seed"] for call in provider.calls} == {1234, 5678, 9012, 3456}
    assert results["adapter"]["figures"]["decision"] == {"outcome": "displaced", "ships": "short"}
    copies = sum(" ".join(trained[:14]) in call.answer for call in provider.calls)
    first_screen, _, details = (folder / "runs/1/report.md").read_text().partition("\n## ")
    assert details.index("The decision") < details.index("## Reliability")
    [row] = [line for line in first_screen.splitlines() if line.startswith("| long (default) | +")]
    assert f"| {copies} of 20 |" in row and row.endswith("| 100% | 100% | 0% | not chosen: copies |")
    assert_page_shows("reference/adapters/lora-gate.md", published(folder), "Results", "Methods")
