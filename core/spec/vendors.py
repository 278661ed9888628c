"""Tells from the names of a model and of a key whose they are, so that no key goes to another vendor."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Vendor(NamedTuple):
    """A company that sells calls to models."""

    name: str
    keys: str
    """A pattern for the names of the variables that hold its keys."""
    models: str | None = None
    """A pattern for the start of the names of its own models."""
    address: str | None = None
    api: str = "openai-chat"


OPENROUTER = Vendor("OpenRouter", r"open.?router", r"[\w.~-]+/", "https://openrouter.ai/api/v1", "openrouter")
OPENAI = Vendor("OpenAI", r"open.?ai", r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d|codex-)", "https://api.openai.com/v1")
ANTHROPIC = Vendor("Anthropic", r"anthropic|claude", r"claude-", "https://api.anthropic.com/v1", "anthropic")
_HOSTS = (
    *("Azure", "Bedrock", "AWS", "Vertex", "Groq", "Together", "Fireworks", "Cerebras", "DeepInfra", "SambaNova"),
    *("Nebius", "NVIDIA", "Perplexity", "Cohere", "Moonshot", "DashScope", "LiteLLM", "Portkey", "vLLM", "Ollama"),
)
# Hosts come first, since AZURE_OPENAI_KEY is Azure's key.
_VENDORS = (
    *(Vendor(name, rf"(?<![a-z]){name}") for name in _HOSTS),
    Vendor("Hugging Face", r"^hf[_-]|hugging"),
    OPENROUTER,
    ANTHROPIC,
    Vendor("Google", r"gemini|google", r"gemini-", "https://generativelanguage.googleapis.com/v1beta/openai"),
    Vendor("xAI", r"(?<![a-z])x.?ai|grok", r"grok-", "https://api.x.ai/v1"),
    Vendor("DeepSeek", r"deepseek", r"deepseek-", "https://api.deepseek.com/v1"),
    Vendor("Mistral", r"mistral", r"(mi[sx]|minis|codes|magis|devs|pix)tral-", "https://api.mistral.ai/v1"),
    OPENAI,
)
_OPEN_MODELS = re.compile(r"llama|qwen|qwq|gemma|gpt-oss|phi-?\d|glm-|kimi|minimax|command-|\.gguf$", re.IGNORECASE)


def vendor_of_key(variable: str) -> Vendor | None:
    """Return the vendor that the name of a key's variable or Secret block points to."""
    return next((vendor for vendor in _VENDORS if re.search(vendor.keys, variable, re.IGNORECASE)), None)


def vendor_of_model(model: str) -> Vendor | None:
    """Return the vendor that sells a model under this name."""
    return next((vendor for vendor in _VENDORS if vendor.models and re.match(vendor.models, model, re.I)), None)


def agreed_vendor(model: str, key_variable: str) -> Vendor | None:
    """Return the vendor to which both a model and its key belong, if there is one."""
    vendor = vendor_of_model(model)
    return vendor if vendor == vendor_of_key(key_variable) else None


def foreign_sign(vendor: Vendor, model: str, key_variables: Iterable[str]) -> str | None:
    """Say what shows that a seat is not meant for this vendor, or return None if nothing does."""
    for variable in key_variables:
        owner = vendor_of_key(variable)
        if owner not in (None, vendor):
            return f"{variable} is named like a key for {owner.name}"
    is_foreign = vendor_of_model(model) not in (None, vendor) or _OPEN_MODELS.search(model)
    return f'"{model}" is not one of its models' if is_foreign and vendor is not OPENROUTER else None
