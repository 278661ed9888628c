"""The template on MuSR's mysteries, in a process that is killed in each stage. The replies are simulated."""

import asyncio
import json
import re
import subprocess
import sys
import zlib
from collections import Counter

import equipoise
from tests.adapters.rerolls.simulated import results, template
from tests.support import ROOT, edit, exported, point_at, run_plain, shared, until

CONCURRENCY = 16
RUN = "import sys, pathlib, tests.support as support; support.run_plain(pathlib.Path(sys.argv[1]))"


def test_the_whole_design_survives_a_kill_in_each_stage_with_the_same_picks(tmp_path, provider):
    source = shared("data/musr/murder_mysteries.jsonl")
    mysteries = [json.loads(line) for line in source.read_bytes().splitlines()]
    by_story = {row["narrative"].strip(): at for at, row in enumerate(mysteries)}
    folder = point_at(template(tmp_path / "study"), provider)
    edit(folder, '"mysteries.jsonl"', f"{json.dumps(str(source))}\nlimit = 16")
    edit(folder, "[rerolls]\n", '[rerolls]\nreaders = ["llama-8b", "gpt-mini", "haiku"]\n')
    edit(folder, "extremes = 10", "extremes = 1")
    edit(folder, "sample = 4 ", "sample = 1 ")
    edit(folder, "ceiling_usd = 5.00", "ceiling_usd = 100")
    seen, holding = Counter(), {"stage": None}

    async def answer(call):
        if call.text == "Say OK.":  # A resume that owes only retries sends a probe first.
            return "OK"
        if style := re.search(r"write in: (.*)\n\n", call.text):
            stage = "reroll" if call.body["temperature"] else "rewrite"
            at = by_story[call.text[style.end() :].strip()]
            reply = f"Simulated {at} {zlib.crc32(style[1].encode())} {call.nth if stage == 'reroll' else 0}"
        else:
            stage = "reanswer" if seen["reroll"] else "answer"
            story = call.text.rpartition("\n\n")[0].strip()
            row = mysteries[by_story[story] if story in by_story else int(story.split()[1])]
            reply = row["choices"][row["answer"] ^ (zlib.crc32(call.raw) % 10 < 3)]
        seen[stage] += 1
        # Calls stay open until the kill, so that it falls inside the stage however slow the machine.
        while holding["stage"] == stage and seen[stage] > 10:
            await asyncio.sleep(0.02)
        return reply

    def rerolled():
        return {(row["arm"], row["item"]) for row in exported(folder) if row["stage"] == "reroll"}

    provider.answer = answer
    picks = []
    for stage in ("rewrite", "answer", "reroll", "reanswer"):
        holding["stage"] = stage
        with (tmp_path / "log").open("a") as log:
            process = subprocess.Popen([sys.executable, "-c", RUN, folder], cwd=ROOT, stdout=log, stderr=log)
        try:
            until(lambda stage=stage, process=process: seen[stage] > 10 or process.poll() is not None, 600)
        finally:
            process.kill()
        assert process.wait() == -9, (tmp_path / "log").read_text()
        holding["stage"] = None
        until(lambda: provider.open == 0)
        picks += [rerolled()] if stage in ("reroll", "reanswer") else []

    units = run_plain(folder)["units"]
    final = results(folder)["adapter"]["figures"]["picks"]
    cases = {(name, item) for name, groups in final.items() for items in groups.values() for item in items}
    assert picks == [cases, cases]
    assert [len(items) for groups in final.values() for items in groups.values()] == [1] * 12
    planned = 64 + 80 * 3 + 3 * len(cases) + 3 * (4 * len(cases) + len({item for _, item in cases}))
    assert units["scored"] == units["planned"] == planned
    assert len(provider.calls) <= planned + 4 * 2 * CONCURRENCY
    assert {(one["clusters"], one["items"]) for one in results(folder)["contrasts"]} == {(8, 16)}
    # The verifier picks again from the first answers, which a kill cannot change: they depend on the request alone.
    verified = equipoise.verify(folder)
    assert (verified["mismatches"], verified["unchecked"]) == ([], ["adapter.sections"])
