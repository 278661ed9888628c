"""Writes a study from what the user already has: a table of items, prompt files and a model's name."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from equipoise.design.loading import load_study
from equipoise.errors import InputError, listed_in_words
from equipoise.io.files import decode, read_bytes, write_whole
from equipoise.io.materials import Materials
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.tables import Table, fold, read_table
from equipoise.results.records import Json
from equipoise.scoring.options import LETTERS, options_in
from equipoise.scoring.reading.numerals import as_number
from equipoise.scoring.scorers import Scorer
from equipoise.scoring.scorers.exact import Exact
from equipoise.spec.vendors import OPENROUTER, vendor_of_model
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.tasks.render.templates import Template

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
_QUESTIONS = ("question", "problem", "prompt", "input", "query", "instruction", "text", "sentence")
_CONTEXTS = ("context", "passage")
_NOTATION = re.compile(r"\\[a-zA-Z]{2,}|[\w)}]\^[\w({-]")
MOST_LABELS, MOST_WORDS = 12, 12


class Request(NamedTuple):
    """What `init prompt` was given. The first of `arms` is the control."""

    items: Path
    target: str
    arms: Mapping[str, Path]
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    question: str | None = None
    margin: float | None = None
    simulated: bool = False


class Scoring(NamedTuple):
    """The scorer that the targets call for."""

    kind: str
    reason: str
    settings: Sequence[str] = ()
    """Further lines of `[score]`."""
    options: str = ""
    """The template that shows an item's options after its question."""


def write_first_study(folder: Path, request: Request) -> Json:
    """Write the study and check it. One that cannot be loaded is not left behind."""
    if (folder / STUDY_FILE).exists():
        raise InputError(f"{folder / STUDY_FILE}: this file is already there. Choose another folder.")
    request = request._replace(items=_table_file(request.items))
    table = read_table(read_bytes(request.items), str(request.items), expect=[request.target])
    table.require(request.target, *filter(None, [request.question]))
    scoring = _scoring_for(table, request.target)
    tables = [
        ["#:schema ./study.schema.json", "seed = 1"],
        ["[items]", f"path = {_path(request.items, folder)}"],
        *_prompt_tables(table, request, scoring, folder),
        [
            f"# Chosen because {scoring.reason}.",
            "[score]",
            f'kind = "{scoring.kind}"',
            f"target = {_text(request.target)}",
            *scoring.settings,
        ],
        list(_seat_lines(request, folder)),
        *_comparisons(list(request.arms), request.margin),
    ]
    write_whole(folder / STUDY_FILE, "\n\n".join("\n".join(lines) for lines in tables) + "\n")
    try:
        verdict = preflight_study(load_study(folder)).verdict
    except InputError:
        (folder / STUDY_FILE).unlink()
        raise
    made = {"template": "prompt", "folder": str(folder), "files": [STUDY_FILE]}
    checked = {"go": verdict["go"], "problems": verdict["problems"], "warnings": verdict["warnings"]}
    return made | {"scorer": scoring.kind, "scorer_reason": scoring.reason, "units": verdict["units"]} | checked


def _text(value: str | Sequence[str]) -> str:
    """Return text, or a list of texts, as TOML."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _path(path: Path, folder: Path) -> str:
    """Return a file's path from the study's folder, quoted for TOML."""
    return _text(Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix())


def _table_file(path: Path) -> Path:
    """Return the file that `--items` names, which may be the only table in a folder."""
    if not path.is_dir():
        return path
    tables = sorted(file for file in path.iterdir() if file.suffix.lower() in _TABLES)
    if len(tables) != 1:
        found = listed_in_words([file.name for file in tables[:5]]) if tables else "no table"
        raise InputError(f"--items: the folder {path} holds {found}. Name one file.")
    return tables[0]


def _scoring_for(table: Table, column: str) -> Scoring:
    """Return the scorer that suits a column of targets."""
    cells = [row.get(column) for row in table.rows]
    targets = [
        str(answer).strip() for cell in cells if cell is not None for answer in Exact(target=column).alternatives(cell)
    ]
    if not any(targets):
        raise InputError(f'{table.name}: "{column}" is empty. Give --target the column of right answers.')
    labels = sorted(set(targets) - {""})
    if among_options := _choice_among_options(table, labels):
        return among_options
    if all(as_number(label) is not None for label in labels):
        return Scoring("number", "every target is a number")
    if all(len(label) == 1 and label.upper() in LETTERS[:10] for label in labels):
        letters = list(LETTERS[: LETTERS.index(max(map(str.upper, labels))) + 1])
        letters += [letter for letter in LETTERS[len(letters) : 10] if table.has(letter)]
        shown = "".join(f"\n{letter}. {{{{ {letter} }}}}" for letter in letters) * all(map(table.has, letters))
        letters = letters if shown else list(LETTERS[: max(len(letters), 4)])
        return Scoring("choice", "every target is the letter of an option", [f"choices = {_text(letters)}"], shown)
    if median(len(target.split()) for target in targets) > MOST_WORDS:
        raise InputError(
            f'{table.name}: "{column}" holds long texts, which no reply would match. Give --target a column of short '
            "answers, or have a model grade the replies: equipoise init judged DIR"
        )
    if "math" in Scorer.kinds and sum(bool(_NOTATION.search(target)) for target in targets) >= len(targets) / 20:
        return Scoring("math", "the targets use mathematical notation")
    classes = list({label.casefold(): label for label in labels}.values())
    if 2 <= len(classes) <= min(MOST_LABELS, len(targets) / 3):
        return Scoring("choice", f"the targets are {len(classes)} labels that repeat", [f"choices = {_text(classes)}"])
    return Scoring("contains", "the targets are short texts, which a right reply names")


def _choice_among_options(table: Table, labels: Sequence[str]) -> Scoring | None:
    """Return the scorer for items that list their own options, if these do."""
    column = next(filter(table.has, ("choices", "options")), None)
    listed = [options_in(row.get(column)) for row in table.rows] if column else []
    if not (listed and all(listed)):
        return None
    settings, reason = [f'choices = "{column}"', "letters = true"], f'each item lists its options in "{column}"'
    if all(label.isdecimal() for label in labels) and max(map(int, labels)) <= max(map(len, listed)):
        first = int("0" not in labels and max(map(int, labels)) == max(map(len, listed)))
        settings.append(f"index_from = {first}")
        reason += f", and the target counts them from {first}"
    return Scoring("choice", reason, settings, f"\n{{{{ {column} | lettered }}}}")


def _prompt_tables(table: Table, request: Request, scoring: Scoring, folder: Path) -> Iterator[list[str]]:
    """Yield `[prompt]` and the arms. A file that names a field is the user's message, and any other the system's."""
    is_whole = {arm: _names_a_field(path, table) for arm, path in request.arms.items()}
    files = {arm: f"{{ file = {_path(path, folder)} }}" for arm, path in request.arms.items()}
    if all(is_whole.values()):
        yield [
            "# Each arm's file is the whole message, with the item's fields filled in.",
            "[prompt]",
            'user = "{{ message }}"',
        ]
        values = {arm: [f"message = {file}"] for arm, file in files.items()}
    else:
        question = _text(_question_template(table, request) + scoring.options)
        is_mixed = any(is_whole.values())
        yield ["[prompt]", 'system = "{{ system }}"', "user = " + ('"{{ message }}"' if is_mixed else question)]
        values = {
            arm: ['system = ""', f"message = {file}"]
            if is_whole[arm]
            else [f"system = {file}", *[f"message = {question}"] * is_mixed]
            for arm, file in files.items()
        }
    for arm, lines in values.items():
        yield [f"[arms.{arm if re.fullmatch(r'[A-Za-z0-9_-]+', arm) else _text(arm)}]", *lines]


def _names_a_field(path: Path, table: Table) -> bool:
    """Return whether a prompt's file is a template that uses a field. A field in single braces is refused."""
    text = decode(read_bytes(path), str(path))
    for name in re.findall(r"(?<!\{)\{(\w+)\}(?!\})", text):
        if table.has(name):
            raise InputError(f"{path}: {{{name}}} would be sent as it stands. Write {{{{ {name} }}}} to fill it in.")
    try:
        return bool(Template(text, "", Materials(path.parent)).names)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{STUDY_FILE}: : ')}") from None


def _question_template(table: Table, request: Request) -> str:
    """Return the template that shows the column with an item's question, and any context."""
    others = [column for column in table.columns if fold(column) not in (fold(request.target), "id")]
    named = [column for name in _QUESTIONS for column in others if fold(column) == name]
    if request.question:
        columns = [request.question]
    elif len(named) == 1 or len(others) == 1:
        columns = [column for column in others if fold(column) in _CONTEXTS and named] + (named or others)
    else:
        raise InputError(
            f"{table.name}: it is unclear which column to send to the model. Name it with --question, or write "
            f"{{{{ COLUMN }}}} in the prompt files. The columns are {listed_in_words(table.columns[:20])}."
        )
    if unfit := [column for column in columns if not fold(column).isidentifier()]:
        raise InputError(f'{table.name}: a template cannot name the column "{unfit[0]}". Rename it to plain words.')
    return "\n\n".join(f"{{{{ {fold(column)} }}}}" for column in columns)


def _seat_lines(request: Request, folder: Path) -> Iterator[str]:
    """Yield the lines of study.toml for the model's seat."""
    model, key, vendor = request.model, request.api_key_env, vendor_of_model(request.model)
    is_on_disk = not request.base_url and Path(model).exists()
    # OpenRouter's names are in lower case, and those of Hugging Face's models seldom are.
    is_local = is_on_disk or (not request.base_url and vendor is OPENROUTER and model != model.lower())
    yield "[seats.model]"
    if request.base_url:
        yield f"base_url = {_text(request.base_url)}"
    elif is_local:
        yield 'api = "local"   # Equipoise serves the model with llama.cpp.'
    elif vendor:
        key = key or f"{'Gemini' if vendor.name == 'Google' else vendor.name}_API_KEY".upper()
        if vendor.api != "openai-chat":
            yield f'api = "{vendor.api}"'
    else:
        raise InputError(f'--model: the name "{model}" does not tell who serves it. Give the address with --base-url.')
    yield f"model = {_path(Path(model), folder) if is_on_disk else _text(model)}"
    if key:
        yield f"api_key_env = {_text(key)}"
    elif not is_local:
        yield '# api_key_env = "MY_API_KEY"   # The variable that holds the key, if the server needs one.'
    if request.simulated:
        yield "simulated = true"
    cap = 1024 if is_local else 2048 if request.base_url else 4096
    yield f"params = {{ max_tokens = {cap} }}   # A reply that is cut off counts as wrong. temperature goes here too."
    if request.base_url:
        yield "# price = { input = 1.00, output = 4.00 }   # Dollars for a million tokens."


def _comparisons(arms: Sequence[str], margin: float | None) -> Iterator[list[str]]:
    """Yield the lines of study.toml for each contrast with the first arm, and for a ranking of three or more arms."""
    control, *treatments = arms
    claim = ['claim = "better"   # To guard against a loss, use claim = "no-worse" with margin = 0.05.']
    claim = claim if margin is None else ['claim = "no-worse"', f"margin = {margin}   # The loss that you can accept."]
    for arm in treatments:
        yield [
            "[[contrasts]]",
            f"name = {_text(arm)}",
            f"treatment = {_text(arm)}",
            f"control = {_text(control)}",
            *claim,
        ]
    if len(treatments) > 1:
        yield ["[ranking]   # Which arms could be the best?"]
