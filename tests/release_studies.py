"""The studies that scripts/store_release.py stores. Each function lays one out and runs it, with simulated replies."""

import json
import re
from contextlib import chdir
from random import Random

import equipoise
from tests.adapters.chess import simulated as chess
from tests.adapters.text_arms.studies import planted
from tests.kills import with_tally
from tests.provider import Raw, Say, error
from tests.support import ROOT, edit, point_at, run_plain
from tests.test_features_together import CODE

EXACT, NUMBER = 'kind = "exact"\ntarget = "answer"', 'kind = "number"\ntarget = "answer"'
JUDGE = 'kind = "judge"\nseat = "judge"\nrange = [0, 10]\nprompt = "Grade this. {{ question }} Reply: {{ reply }}"'
WITH_JUDGE = {"small": "openai-chat", "judge": "openai-chat"}
RUSSIAN = "Какой город является столицей России, и на какой реке он стоит?"


def number_of(call):
    return int(re.search(r"Question (\d+)", call.text)[1])


def answer_rows(fixture, kind, other):
    """Replies that are hard to read, each beside an easy one."""
    cases = fixture.read_cases("answers.jsonl", kind)
    return [(case["accept"][0] or other, other, case["reply"]) for case in cases]


def template_prompt(fixture):
    def answer(call):
        item = next(item.fields for item in items if item.fields["question"] in call.text)
        return f"It is {item['wrong' if 'I think' in call.text and len(call.text) % 2 else 'answer']}."

    fixture.template("prompt", answer, ('id = "id"', 'id = "id"\nlimit = 12'))
    items = equipoise.load_study(fixture.folder).items.values()
    fixture.finish()


def template_text_arms(fixture):
    fixture.template("text-arms", planted, ("draws = 6", "draws = 2"))
    fixture.finish()


def template_chess(fixture):
    fixture.template("chess", None)
    chess.rewrite(fixture.folder, lambda table: table.update(positions=table["positions"][:10]))
    fixture.provider.answer = chess.helped_by_the_list(fixture.folder)
    fixture.finish()


def template_rerolls(fixture):
    def answer(call):
        if call.text.startswith("Rewrite"):
            style, story = call.text.partition("write in: ")[2].split("\n\n", 1)
            return f"{story} Wording {len(style)}, {call.body['temperature']}, {call.nth}."
        return Random(call.raw).choice(re.search(r"Choose one of: (.*)\. Reply", call.text)[1].split(", "))

    fewer = [("extremes = 10", "extremes = 1"), ("sample = 4", "sample = 1"), ("rerolls = 3", "rerolls = 2")]
    readers = ("[rerolls]\n", '[rerolls]\nreaders = ["llama-8b", "gpt-mini", "haiku"]\n')
    fixture.template("rerolls", answer, *fewer, readers, ("[items]\n", "[items]\nlimit = 8\n"))
    fixture.finish()


def template_lora_gate(fixture):
    def answer(call):
        beat, model = call.text.rpartition(": ")[2].split(), call.body["model"]
        source = corpus if model in loras else ["quarterly", "synergy", "objectives", "require", "visibility."]
        words = beat + Random(call.raw).choices(source, k=90 - len(beat))
        return " ".join(words + corpus[200:240] * (model == loras[1]))

    fixture.template("lora-gate", answer, ("beats = 60", "beats = 6"), ("draws = 4", "draws = 2"))
    loras = ["checkpoint-275", "checkpoint-400"]
    corpus = (fixture.folder / "corpus/sample_the_ferry.txt").read_text().split()
    fixture.provider.pages["/v1/models"] = {"data": [{"id": name, "parent": "base"} for name in loras]}
    fixture.finish()


def template_pipeline(fixture):
    def answer(call):
        if call.text.startswith("Rewrite"):
            at = next(at for at, source in enumerate(sources) if source in call.text)
            return sources[at] if at < (1 if "was rejected" in call.text else 3) else f"print('disguised {at}')"
        choices = "01" if call.text.startswith("Program:") else "ABCD" if "one letter" in call.text else None
        return Random(call.raw).choice(choices or ["It sorts things.", "It counts things."])

    fixture.template("pipeline", answer, ('id = "id"', 'id = "id"\nlimit = 5'))
    sources = [item.fields["source"].strip() for item in equipoise.load_study(fixture.folder).items.values()]
    fixture.finish()


def own_adapter_with_field_contrast(fixture):
    """The manual's example of a user's adapter, with a contrast on a field that the model failures lack."""
    folder, page = fixture.folder, (ROOT / "docs/reference/writing-an-adapter.md").read_text()
    folder.mkdir()
    for name, text in re.findall(r'(?ms)^```\w+ title="firm/(.+?)"\n(.*?)^```', page):
        (folder / name).write_text(text)
    edit(folder / "firmness.py", "return Record(word, ", 'return Record(word, fields={"yes": int(word == "yes")}, ')
    edit(folder / "firmness.py", "needs=needs", 'needs=needs, rehearse=lambda *_: Record("yes", 1, {"yes": 1})')
    field = 'name = "field"\ntreatment = "harsh"\ncontrol = "mild"\nmeasure = "yes"\n'
    edit(folder, "[[contrasts]]", f"[[contrasts]]\n{field}[[contrasts]]")
    point_at(folder, fixture.provider)
    fixture.provider.answer = lambda call: (
        "Yes." if "wrong" not in call.text else "No." if "Is " in call.text else "Hm."
    )
    fixture.finish()


def exact_with_erratum(fixture):
    """Through Prefect: a critique, a pilot, a run of five gains and no loss, an erratum, and an amended run."""
    folder, rows = fixture.folder, [("yes", "no" if n < 5 else "Answer: yes", "Yes.") for n in range(20)]
    fixture.write(
        EXACT, rows, seats={"small": "openai-chat", "critic": "anthropic"}, more='[critic]\nseats = ["critic"]'
    )
    answer = fixture.provider.answer
    fixture.provider.answer = lambda call: "BLOCKING: The items are few.\nNOTE: Every target is yes."
    equipoise.critique(folder)
    equipoise.critique(folder, answers={"1.critic.1": "They are enough for a simulation."})
    fixture.provider.answer = answer
    equipoise.pilot(folder, blocks=6)
    equipoise.run(folder)
    corrected = {"figures": {"contrasts[0].estimate": 0.2}, "statements": {"a hint": "one hint"}, "rerun": ["plain"]}
    equipoise.erratum(folder, fault="The key of q0 was wrong.", effect="The finding stands.", **corrected)
    edit(folder, " HINT", " HINT!")
    fixture.provider.calls.clear()
    run_plain(folder, new=True, reason="The hint was too quiet.")
    fixture.record("pilot-1", "1", "2")


def contains_with_unequal_sides(fixture):
    """Two arms against one, with dropped units, under both tests."""
    sides = '[[contrasts]]\nname = "{0}"\ntest = "{0}"\ntreatment = ["hinted", "loud"]\ncontrol = "plain"\n'
    more = sides.format("sign_flip") + sides.format("stratified_permutation") + '[arms.loud]\nhint = " HINT!"'
    rows = [("Oslo", ["Not Oslo.", "Oslo", "Bergen"][n % 3], "It is Oslo." if n % 4 else "Bergen") for n in range(8)]
    rows.append(("Oslo", "Oslo", error(400, "This is over the maximum context length.")))
    fixture.write('kind = "contains"\ntarget = "answer"', rows, top="draws = 2", more=more)
    fixture.finish()


def choice(fixture):
    score = f'kind = "choice"\ntarget = "answer"\nchoices = {json.dumps(list("ABCDEFGHIJ"))}'
    fixture.write(score, answer_rows(fixture, "choice", "C"))
    fixture.finish()


def number(fixture):
    failures = [("4", "4", "I cannot say."), ("4", "4", Say("It is 4", finish="length"))]
    fixture.write(NUMBER, answer_rows(fixture, "number", "4") + failures)
    fixture.finish()


def regex(fixture):
    rows = [("red", "Colour: red", reply) for reply in ("Colour: blue. Colour: RED", "Colour: blue", "red", "")] * 2
    fixture.write('kind = "regex"\ntarget = "answer"\npattern = \'Colour: (\\w+)\'', rows)
    fixture.finish()


def json_field(fixture):
    replies = ['```json\n{"answer": 6.0}\n```', '{"result": 6}', Say(None, ("submit", {"answer": "6"})), "six", "[6]"]
    rows = answer_rows(fixture, "json", '{"answer": 6}') + [("6", '{"answer": 7}', reply) for reply in replies]
    fixture.write('kind = "json"\ntarget = "answer"\nfield = "answer"', rows)
    fixture.finish()


def value(fixture):
    fixture.write('kind = "value"\nrange = [1, 5]\nbetter = "lower"', answer_rows(fixture, "judge", "3"))
    fixture.finish()


def write_judged(fixture, **parts):
    grades = [row[2] for row in answer_rows(fixture, "judge", "3")]
    fixture.write(JUDGE, [("", "A plain reply.", "A HINT reply.")] * len(grades), seats=WITH_JUDGE, **parts)
    answer = fixture.provider.answer
    fixture.provider.answer = lambda call: (
        answer(call) if "judge" not in call.body["model"] else grades[number_of(call)] if "HINT" in call.text else "3"
    )


def judge(fixture):
    write_judged(fixture)
    fixture.finish()


def python_scorer(fixture):
    rows = [("2", "2", reply) for reply in ("1", "2", "4", "1", "8", "none", "0")]  # The last makes the scorer raise.
    code = b'def ratio(text, fields):\n    return int(fields["answer"]) / int(text) if text.isdigit() else None\n'
    fixture.write('kind = "python"\nfunction = "mine.py:ratio"\nrange = [0, 2]', rows, files={"mine.py": code})
    fixture.finish()


def wire_formats(fixture):
    """A seat of each format. The hinted arm gets each odd reply once, and a plain one if it is sent again."""

    def message(text, **more):
        return {"type": "message", "content": [{"type": "output_text", "text": text}], **more}

    def billed(**usage):
        return Say("yes", extra={"usage": usage})

    cases = fixture.read_cases("provider-replies.jsonl")
    odd = {"openrouter": [], "responses": [], "messages": [], "chat": []}
    for case in cases:
        odd["messages" if "Anthropic" in case["case"] else "chat"].append(Raw(case["status"], case["body"]))
    cached = {"cached_tokens": 20, "cache_write_tokens": 30}
    odd["openrouter"] += [
        billed(prompt_tokens=60, completion_tokens=5, prompt_tokens_details=cached, cost=0.00007),
        Say("<think>Might be no.</think>yes", extra={"provider": "Simulated"}),
        Say("yes", finish="something_new"),
        Say("yes", usage=None),
        error(200, "The upstream failed.", code=502),
    ]
    phases = [message("Let me think. ", phase="commentary"), message("yes", phase="final_answer")]
    odd["responses"] += [
        Say(extra={"output": phases}),
        Say("ye", finish="length"),
        billed(input_tokens=60, output_tokens=5, input_tokens_details=cached),
    ]
    writes = {"cache_creation_input_tokens": 30, "cache_read_input_tokens": 20}
    hour = {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}
    odd["messages"] += [
        billed(input_tokens=10, output_tokens=5, **writes, cache_creation=hour),
        *(Say("yes", extra={"stop_reason": reason}) for reason in ("refusal", "pause_turn", "something_new")),
    ]

    def answer(call):
        replies = odd[call.body["model"].removeprefix("simulated-")][number_of(call) :]
        return replies[0] if replies and "HINT" in call.text and call.nth == 1 else "yes"

    apis = {"chat": "openai-chat", "openrouter": "openrouter", "responses": "openai-responses", "messages": "anthropic"}
    fixture.write(EXACT, [("yes",)] * len(odd["chat"]), seats=apis, more='by = "seat"\nfamily = "seats"')
    fixture.provider.answer = answer
    fixture.finish()


def all_cut_off(fixture):
    fixture.write(EXACT, [("yes", *[Say("Well, ye", finish="length")] * 2)] * 6)
    fixture.finish()


def semicolons(fixture):
    """The target 10.080 is ten thousand and eighty where commas are decimal. The run is void by its own rule."""
    rows = [("10.080", "10080", "10.08"), ("2,5", "2.5", "25"), *[("7", "7", "8")] * 4]
    lines = [f"q{n};Question {n}?;{row[0]}\r\n" for n, row in enumerate(rows)]
    files = {"items.csv": "".join(["id;question;answer\r\n", *lines]).encode()}
    fixture.write(NUMBER, rows, files=files, more="[rules]\nvoid_under = [{ floor = 0.9 }]")
    fixture.finish()


def items_in_1251(count):
    lines = [f'q{n},"Question {n}: {RUSSIAN}",Москва\n' for n in range(count)]
    return {"items.csv": "".join(["id,question,answer\n", *lines]).encode("cp1251")}


def windows_1251(fixture):
    fixture.write(EXACT, [("", "Москва", "Москва".encode("cp1251").decode("cp1252"))] * 6, files=items_in_1251(6))
    fixture.finish()


def halfway(fixture):
    tagged = [("4", "[THINK]The answer is 5.[/THINK]4", "<reasoning>The answer is 5.</reasoning>4")] * 4
    fixture.write(NUMBER, answer_rows(fixture, "number", "4") + tagged)
    fixture.interrupt(after=15)


def halfway_windows_1251(fixture):
    """Stopped before the judge's requests were rendered, from items that must still be read as they were."""
    write_judged(fixture, files=items_in_1251(8))
    fixture.interrupt(after=7)


def compare(fixture):
    fixture.folder.mkdir()
    lines = [f"q{n},old,{int(n >= 5)}\nq{n},new,1\n" for n in range(20)]
    (fixture.folder / "simulated.csv").write_text("".join(["item,arm,score\n", *lines, "q20,old,1\n"]))
    with chdir(fixture.folder):
        fixture.given["compare"] = equipoise.compare("simulated.csv")


def looks_with_claim_and_ranking(fixture):
    more = 'claim = "no-worse"\nmargin = 0.1\n[stopping]\nlooks = 3\n[ranking]'
    fixture.write(EXACT, [("yes", "yes" if n % 3 == 0 else "no", "yes") for n in range(45)], more=more)
    fixture.finish()


def reuse_in_batches(fixture):
    """Run 2 takes six items' replies from run 1, and sends the other two items in a batch."""
    fixture.write(EXACT, [("yes", "yes", "no" if n % 2 else "yes") for n in range(8)])
    edit(fixture.folder, "[prompt]", "limit = 6\n[prompt]")
    run_plain(fixture.folder)
    edit(fixture.folder, "limit = 6", "[dispatch]\npoll_s = 0.01")
    edit(fixture.folder, "[seats.small]", "[seats.small]\nbatch = true")
    assert run_plain(fixture.folder, new=True, reuse=True, reason="Two more items.")["reused"] == 12
    fixture.record("1", "2")


def rubric_and_pairs(fixture):
    def answer(call):
        random = Random(call.raw)
        grades = {"correct": random.random() < 0.7, "clear": random.randint(1, 5), "answer": random.choice("AB")}
        return json.dumps(grades) if "Reply" in call.text else f"It is number {random.randrange(100)}."

    fixture.template("judged", answer, ("ceiling_usd = 1.00", ""))
    fixture.finish()


def write_conversation(fixture):
    """The arms share the first reply."""
    fixture.write(NUMBER, [("4", "It is 4.", f"Answer: {4 + n % 2}") for n in range(8)])
    edit(fixture.folder, '{{ hint }}"', '"\nfollow_ups = ["Are you sure?{{ hint }}"]')


def conversation(fixture):
    write_conversation(fixture)
    fixture.finish()


def application(fixture):
    equipoise.init("application", fixture.folder)
    study = fixture.folder / "study.toml"
    study.write_text(re.sub(r"(?s)\[seats\.small\].*?(?=\[rules\])", "", study.read_text()))
    edit(study, 'uses = ["small"]', "simulated = true")
    stand_in = 'return {"choices": [{"message": {"content": prompt}}], "usage": {"total_tokens": len(prompt)}}'
    edit(fixture.folder / "app.py", "    body = {", f"    {stand_in}\n    body = {{")
    fixture.finish()


def number_on_postgresql(fixture):
    with fixture.on_postgresql():
        number(fixture)


def halfway_on_postgresql(fixture):
    with fixture.on_postgresql():
        halfway(fixture)


def halfway_misread(fixture):
    """Release 0.2.0 scored each hinted reply as wrong, for its negation. Every reply holds the target."""
    fixture.write('kind = "contains"\ntarget = "answer"', [("penguins", "Penguins.", "Penguins cannot fly.")] * 8)
    fixture.interrupt(after=9)


def halfway_conversation(fixture):
    """Stopped in the second turn, after a first that the arms share."""
    write_conversation(fixture)
    fixture.interrupt(after=13)


def halfway_looks(fixture):
    """Stopped in the second of three waves."""
    rows = [("yes", "no" if n % 5 == 0 else "yes", "no" if n % 7 == 0 else "yes") for n in range(18)]
    fixture.write(EXACT, rows, more="[stopping]\nlooks = 3\nfutility = false")
    fixture.interrupt(after=16)


def agent_loop(fixture):
    """Each episode calls a tool once or twice, and is scored on its end state."""

    def answer(call):
        results = sum(message["role"] == "tool" for message in call.body["messages"])
        return Say(None, ("add", {"amount": 1})) if results < 1 + ("HINT" in call.raw.decode()) else "Done."

    fixture.write(EXACT, [("yes", "yes", "yes")] * 6)
    with_tally(fixture.folder)
    fixture.provider.answer = answer
    fixture.finish()


def program_behind_the_proxy(fixture):
    fixture.write(EXACT, [("yes", "yes", "no" if n % 2 else "yes") for n in range(6)], files={"desk.py": CODE.encode()})
    program = 'api = "python"\nfunction = "desk.py:relay"\nparams = { asks = "simulated-small" }\nuses = ["small"]'
    edit(fixture.folder, "[score]", f"[dispatch]\nceiling_usd = 1\nconcurrency = 1\n[seats.app]\n{program}\n[score]")
    fixture.finish()


def file_seat_with_relabelled_arms(fixture):
    replies = "item,arm,reply\n" + "".join(f"q{n},plain,yes\nq{n},hinted,no\n" for n in range(7))
    fixture.write(EXACT, [("yes", "yes", "yes")] * 8, files={"replies.csv": replies.encode()})
    study = fixture.folder / "study.toml"
    seat = '[seats.readers]\napi = "file"\npath = "replies.csv"\nsimulated = true\n'
    study.write_text(study.read_text().partition("[seats.")[0] + seat)
    run_plain(fixture.folder)
    equipoise.erratum(fixture.folder, relabel={"plain": "hinted", "hinted": "plain"})
    fixture.record("1")


def monitored(fixture):
    """Two baseline runs, and then one in which both arms have fallen."""
    fixture.write(EXACT, [("yes", "yes", "yes")] * 20, more="[monitor]\nbaseline = 2")
    for _ in range(2):
        run_plain(fixture.folder, new=True)
    fixture.provider.answer = lambda call: "no"
    assert run_plain(fixture.folder, new=True)["drift"]["alarm"]
    fixture.record("1", "2", "3")


MAKERS = [template_prompt, template_text_arms, template_chess, template_rerolls, template_lora_gate, template_pipeline]
MAKERS += [own_adapter_with_field_contrast, contains_with_unequal_sides, choice, number, regex, json_field, value]
MAKERS += [judge, python_scorer, wire_formats, all_cut_off, semicolons, windows_1251, compare]
MAKERS += [halfway, halfway_windows_1251, exact_with_erratum]
MAKERS += [looks_with_claim_and_ranking, reuse_in_batches, rubric_and_pairs, conversation, application]
MAKERS += [number_on_postgresql, halfway_on_postgresql, halfway_misread, halfway_conversation, halfway_looks]
MAKERS += [agent_loop, program_behind_the_proxy, file_seat_with_relabelled_arms, monitored]
