"""What a model's name says of it. Each rule holds from one version on, so that it covers later models too."""

import re

_CLAUDE = re.compile(r"(opus|sonnet|haiku|fable|mythos)-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_GPT = re.compile(r"(?:^|[/:])gpt-(?!35)(\d{1,2})(?:\.(\d+))?(?!\d)")  # Azure spells GPT-3.5 as gpt-35.
_REASONS = re.compile(
    r"(^|/)o[1-9]\b|gpt-oss|\br1\b|(?<!non-)reason|think|qwq|qwen-?[3-9](?!\d*b|.*(instruct|coder))|magistral"
    r"|gemini-(2\.5|[3-9])(?!.*lite)|grok-(3-mini|[4-9])(?!.*non-)|glm-(4\.[5-9]|[5-9])|minimax-m|deepseek-v[4-9]",
    re.IGNORECASE,
)
_Version = tuple[int, int]


def _claude_from(model: str, others: _Version, **families: _Version) -> bool:
    """Return whether a model is a Claude of at least its family's version here, or else of at least `others`."""
    match = _CLAUDE.search(model)
    return match is not None and (int(match[2]), int(match[3] or 0)) >= families.get(match[1], others)


def _gpt_from(model: str, version: _Version) -> bool:
    """Return whether a model is a GPT of at least this version."""
    match = _GPT.search(model)
    return match is not None and (int(match[1]), int(match[2] or 0)) >= version


def thinks_only_on_request(model: str) -> bool:
    """Return whether a model is a Claude that has adaptive thinking, but leaves it off unless it is asked for."""
    return _claude_from(model, (5, 0), opus=(4, 6), sonnet=(4, 6)) and not _claude_from(model, (5, 0))


def claude_refuses_sampling(model: str) -> bool:
    """Return whether a model is a Claude that refuses sampling settings and a budget for thinking."""
    return _claude_from(model, (5, 0), opus=(4, 7))


def claude_refuses_required_tool(model: str) -> bool:
    """Return whether a model is a Claude that cannot be obliged to call a tool."""
    return _claude_from(model, (5, 5), fable=(5, 1), mythos=(5, 1))


def is_openai_reasoner(model: str) -> bool:
    """Return whether a model is one of OpenAI's that refuse sampling settings while they reason."""
    return _gpt_from(model, (5, 0)) or re.match(r"o\d", model) is not None


def takes_tools_only_in_responses(model: str) -> bool:
    """Return whether a model is a GPT that takes no tools through Chat Completions."""
    return _gpt_from(model, (6, 1)) or (_gpt_from(model, (6, 0)) and "astra" in model)


def reasons_by_default(model: str) -> bool:
    """Return whether a model spends output tokens on reasoning without being asked to."""
    is_gpt = _gpt_from(model, (5, 0)) and "chat" not in model
    return is_gpt or _claude_from(model, (5, 0)) or _REASONS.search(model) is not None
