"""Advice in the UI names the UI's controls."""

import ast
import re

from equipoise.flows.runtime.advice import for_the_ui
from tests.support import ROOT

COMMANDS = re.compile(r"equipoise run\b|--new\b|--reason\b|\b[Rr]un again\b")
# What can stop a flow run, or stand in its artifacts.
SOURCES = (
    "tasks/dispatch/**/*.py",
    "tasks/freeze.py",
    "tasks/report/sections.py",
    "core/ledger/*.py",
    "flows/protocol.py",
    "flows/workers.py",
)


def messages(path):
    tree = ast.parse(path.read_text())
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    texts = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in texts if isinstance(node.value, str) and COMMANDS.search(node.value)]


def test_no_message_of_a_run_names_a_command_that_the_ui_has_a_control_for():
    found = [text for pattern in SOURCES for path in ROOT.glob(pattern) for text in messages(path)]
    assert len(found) > 10
    assert [text for text in map(for_the_ui, found) if COMMANDS.search(text)] == []


def test_the_advice_still_reads_as_a_sentence():
    said = 'Raise max_tokens, and start a new run with --new --reason "...". Or run again, to go on as it is.'
    assert for_the_ui(said) == (
        'Raise max_tokens, and start a new run with "New run" switched on and a "Reason". '
        "Or press Retry, to go on as it is."
    )
