"""Messages name commands. For a flow run that the UI can start and retry, they name its controls instead."""

import re

_CONTROLS = {
    r'equipoise run --new --reason "\.\.\."': 'choose Run and Custom run, switch on "New run" and fill in "Reason".',
    r'(?<=new run )with --new --reason "\.\.\."': 'with "New run" switched on and a "Reason"',
    r'with --new --reason "\.\.\."': 'under "Reason" in a custom run that has "New run" switched on.',
    r"Add --reuse\b": 'Switch on "Reuse replies"',
    r"use --new\b": 'start a custom run with "New run" switched on',
    r"`equipoise run`": "Retry",
    r"(?:(?<=then )|(?<=Or ))run again\b": "press Retry",
    r"(?<=\. )Run again\b": "Press Retry",
    r"(?<=Raise the limit) to go on\b": ", then press Retry",
}


def for_the_ui(text: str) -> str:
    for command, control in _CONTROLS.items():
        text = re.sub(command, control, text)
    return text
