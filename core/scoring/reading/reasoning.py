"""Takes a model's reasoning out of its reply.

Reasoning is any of these:

- `<think>`, `<thinking>`, `<thought>`, `<reasoning>` and `<scratchpad>`, also with a prefix, as in `<mm:think>`;
- `<analysis>`, `<reflection>` and `[THINK]`;
- the reasoning channels of harmony and Gemma, and everything before `[BEGIN FINAL RESPONSE]`.

A tag in code or in quotes is ordinary text. An unclosed block runs to the end of the reply, and a closing tag with no
opening tag drops everything before it. Neither rule applies to a lone `<analysis>` or `<reflection>` in a sentence.
"""

import re

_NAME = r"(?:(?:\w{1,12}[:_])?(?:think|thinking|thoughts?|reasoning|scratchpad)(?:_process)?|analysis|reflection)"
_BOUNDARY = re.compile(
    rf"(?P<opens><{_NAME}(?: [^<>\n]{{0,80}})?(?<!/)>|\[THINK(?:ING)?\]|◁think▷|<unused94>"
    r"|<\|(?:begin_of_thought|START_THINKING|inner_prefix)\|>|<\|channel>(?:thought)?)"
    rf"|</{_NAME} ?>|\[/THINK(?:ING)?\]|◁/think▷|<unused95>"
    r"|<\|(?:end_of_thought|END_THINKING|inner_suffix)\|>|<channel\|>|\[BEGIN FINAL RESPONSE\]",
    re.IGNORECASE,
)
# Code and quoted strings, in which a tag is only text.
_LITERAL = re.compile(
    r"```[^\n`]*+\n(?:[^`]|`(?!``))*+```(?!\w)|(?<!`)`[^`\n]{1,300}+`"
    r"|(?<!\w)[rfb]{0,2}(?:\"(?:[^\"\\\n]|\\.){0,300}+\"|'[^'\n]{0,300}+')(?!\w)"
)
_LITERAL_OR_BOUNDARY = re.compile(f"(?P<literal>{_LITERAL.pattern})|{_BOUNDARY.pattern}", re.IGNORECASE)
_NAMES_THE_TAG = re.compile(r" (?:(?:and|or) </\w+> )?(?:tags?|tokens?|blocks?|elements?|markers?)\b")
_ASKED_FOR = ("analysis", "reflection")
"""Only a prompt asks for these tags, so no chat template opens one."""
# What some models put around the reply that follows their reasoning.
_WRAPPER = re.compile(r"<\|(?:(?:START|END)_RESPONSE|(?:begin|end)_of_solution)\|>|\[END FINAL RESPONSE\]")
_HARMONY_HEADER = re.compile(r"<\|channel\|> ?(analysis|commentary|final)\b(?:.{0,200}?<\|message\|>)?")
_HARMONY_END = re.compile(r"<\|(?:end|return|call|start)\|>")
# A server that drops harmony's special tokens leaves the channels' names run into the text.
_BARE_ANALYSIS = re.compile(r"\s*(?:assistant)?analysis(?=[A-Z])")
_BARE_FINAL = re.compile(r"(?<![ \"'`])assistantfinal|(?<=[.!?][ \"'`])assistantfinal")


def visible(text: str) -> str:
    """Return the reply with its reasoning blocks removed. Reasoning that never ends leaves nothing after its start."""
    return _WRAPPER.sub("", _without_blocks(_final_channel(text)))


def _final_channel(text: str) -> str:
    """Return the final channel of a reply in OpenAI's harmony format, or the whole of any other reply."""
    if "<|channel|>" in text and _HARMONY_HEADER.search(_LITERAL.sub("", text)):
        parts = _HARMONY_HEADER.split(text)
        finals = [body for channel, body in zip(parts[1::2], parts[2::2], strict=True) if channel == "final"]
        return _HARMONY_END.split(finals[-1], maxsplit=1)[0] if finals else ""
    if "assistantfinal" in text:
        if text.lstrip().startswith("analysis"):
            return text.rpartition("assistantfinal")[2]
        return _BARE_FINAL.split(text)[-1]
    return "" if _BARE_ANALYSIS.match(text) else text


def _without_blocks(text: str) -> str:
    """Return the text outside reasoning tags. A tag in code or in quotes is text like any other."""
    if not _BOUNDARY.search(text):
        return text
    kept: list[str] = []
    start = at = 0
    unclosed: set[str] = set()
    while tag := _LITERAL_OR_BOUNDARY.search(text, at):
        at, name = tag.end(), _tag_name(tag[0])
        if tag["literal"] or (text[tag.start() - 1] == " " and _NAMES_THE_TAG.match(text, at)):
            continue
        if not tag["opens"]:
            if name not in _ASKED_FOR:  # The opening tag was in the chat template.
                kept, start = [], at
            continue
        end = None if name in unclosed else _block_end(text, at, name)
        if end is None and name in _ASKED_FOR and text[start : tag.start()].strip(" ")[-1:] not in ("", "\n"):
            unclosed.add(name)
            continue
        kept.append(text[start : tag.start()])
        start = at = end or len(text)
    return "".join(kept) + text[start:]


def _block_end(text: str, start: int, name: str) -> int | None:
    """Return where the closing tag of a block ends. Reasoning may quote that tag before it uses it."""
    for tag in _BOUNDARY.finditer(text, start):
        around = text[tag.start() - 1] + text[tag.end() : tag.end() + 1]
        is_quoted = around in ("``", '""', "''") and text[tag.start() - 2] in " (="
        if not tag["opens"] and _tag_name(tag[0]) == name and not is_quoted:
            return tag.end()
    return None


def _tag_name(tag: str) -> str:
    """Return the word that an opening tag and its closing tag have in common."""
    match = re.search("channel|think|thought|reasoning|scratchpad|inner|unused|analysis|reflection", tag.lower())
    return match[0] if match else tag
