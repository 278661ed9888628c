"""Takes a model's reasoning out of its reply."""

import re

_NAME = r"(?:\w{1,12}[:_])?(?:think|thinking|thoughts?|reasoning|scratchpad)(?:_process)?"
_BOUNDARY = re.compile(
    rf"(?P<opens><{_NAME}(?: [^<>\n]{{0,80}})?(?<!/)>|\[THINK(?:ING)?\]|◁think▷|<unused94>"
    r"|<\|(?:begin_of_thought|START_THINKING|inner_prefix)\|>|<\|channel>(?:thought)?)"
    rf"|</{_NAME} ?>|\[/THINK(?:ING)?\]|◁/think▷|<unused95>"
    r"|<\|(?:end_of_thought|END_THINKING|inner_suffix)\|>|<channel\|>|\[BEGIN FINAL RESPONSE\]",
    re.IGNORECASE,
)
# What some models put around the reply that follows their reasoning.
_WRAPPER = re.compile(r"<\|(?:(?:START|END)_RESPONSE|(?:begin|end)_of_solution)\|>|\[END FINAL RESPONSE\]")
_HARMONY_HEADER = re.compile(r"<\|channel\|> ?(analysis|commentary|final)\b(?:.{0,200}?<\|message\|>)?")
_HARMONY_END = re.compile(r"<\|(?:end|return|call|start)\|>")
# A server that drops harmony's special tokens leaves the channels' names run into the text.
_BARE_ANALYSIS = re.compile(r"\s*(?:assistant)?analysis(?=[A-Z])")
_BARE_FINAL = re.compile(r"(?<![ \"'`])assistantfinal|(?<=[.!?][ \"'`])assistantfinal")


def visible(text: str) -> str:
    """The reply without its reasoning. Reasoning that never ends leaves nothing after its start."""
    return _WRAPPER.sub("", _outside_tags(_final_channel(text)))


def _final_channel(text: str) -> str:
    if "<|channel|>" in text and len(parts := _HARMONY_HEADER.split(text)) > 1:
        finals = [body for channel, body in zip(parts[1::2], parts[2::2], strict=True) if channel == "final"]
        return _HARMONY_END.split(finals[-1], maxsplit=1)[0] if finals else ""
    if "assistantfinal" in text:
        if text.lstrip().startswith("analysis"):
            return text.rpartition("assistantfinal")[2]
        return _BARE_FINAL.split(text)[-1]
    return "" if _BARE_ANALYSIS.match(text) else text


def _outside_tags(text: str) -> str:
    kept: list[str] = []
    start, inside = 0, None
    for tag in _BOUNDARY.finditer(text):
        name = _name(tag[0])
        if tag["opens"]:
            if inside is None:
                kept.append(text[start : tag.start()])
                inside = name
        elif inside is None:  # The opening tag was in the chat template.
            kept, start = [], tag.end()
        elif inside == name:
            start, inside = tag.end(), None
    return "".join(kept) + (text[start:] if inside is None else "")


def _name(tag: str) -> str:
    """What an opening tag and its closing one have in common."""
    found = re.search("channel|think|thought|reasoning|scratchpad|inner|unused", tag.lower())
    return found[0] if found else tag
