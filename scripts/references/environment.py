"""Writes the page of environment variables and exit codes. tests/test_references.py holds it against the source."""

from collections.abc import Iterator

from equipoise.errors import ExitCode
from scripts.references.docstrings import describe_field
from scripts.references.markdown import table

OWN = {
    "EQUIPOISE_HOME": "The folder for what all studies share: local models, downloads, the day's spend and the "
    "server's password. By default `~/.equipoise`.",
    "EQUIPOISE_DAILY_CAP_USD": "The most that all studies together may spend in one UTC day, such as `5.00`. If a "
    "study also has `daily_cap_usd`, the lower one holds.",
    "EQUIPOISE_LEDGER_URL": "The URL of a PostgreSQL ledger, for workers and for a study that names no `ledger`. A "
    "study that already has a SQLite ledger keeps it.",
    "EQUIPOISE_LLAMA_SERVER": "The `llama-server` program for local seats. By default, that of the extra `local`, or "
    "else the one on `PATH`.",
    "EQUIPOISE_PREFECT_TEXT": "`off` keeps prompts, replies and providers' errors out of Prefect. By default `on`.",
}
SHARED = {
    "HTTPS_PROXY HTTP_PROXY ALL_PROXY": "The HTTP proxy for calls and downloads. SOCKS is refused.",
    "NO_PROXY no_proxy": "The hosts to reach without the proxy. The loopback address always is.",
    "SSL_CERT_FILE SSL_CERT_DIR": "The only certificates to trust. By default, the system's and certifi's.",
    "HF_TOKEN": "The token for a private or gated model or data set on Hugging Face.",
    "HF_ENDPOINT": "The address of a mirror of Hugging Face.",
    "PATH": "Where programs such as `git`, `bwrap`, `stockfish` and `llama-server` are looked for.",
    "GOMP_SPINCOUNT": "How long a local model's idle threads spin before they sleep. By default 1000.",
    "PREFECT_API_URL": "Your own Prefect server. Without it, a run uses the server of `equipoise serve`, or else a "
    "temporary one.",
    "PREFECT_API_AUTH_STRING": "The password with which Prefect's commands and workers reach the server.",
    "PREFECT_SERVER_API_AUTH_STRING": "Your own password for the server that `equipoise serve` starts. A `--host` "
    "other than the loopback address needs it.",
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "Other addresses from which that server's UI may be opened, such as a "
    "proxy's.",
}
FOR_PROGRAMS = {
    "OPENAI_BASE_URL OPENAI_API_BASE ANTHROPIC_BASE_URL ANTHROPIC_API_URL ANTHROPIC_API_BASE": "The address of the "
    "proxy that stores and bills the program's calls.",
    "OPENAI_API_KEY ANTHROPIC_API_KEY": "A temporary token for that proxy.",
    "EQUIPOISE_URL_*": "The address of one seat, which needs no key. For the seat `small`, the name ends in `SMALL`.",
    "ANTHROPIC_AUTH_TOKEN": "Removed, as are the variables that hold the seats' real keys.",
    "OPENAI_AGENTS_DISABLE_TRACING LANGSMITH_TRACING_V2 ANTHROPIC_OPEN_TELEMETRY": "Set so that the frameworks send no "
    "traces to their vendors.",
    "LITELLM_LOCAL_MODEL_COST_MAP": "Set so that LiteLLM downloads no price list.",
}
FOR_SERVERS = {
    "DO_NOT_TRACK PREFECT_SERVER_ANALYTICS_ENABLED": "Set to turn Prefect's telemetry off, unless you have set them.",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "`WARNING` under `equipoise serve`, unless you have set it.",
    "PREFECT_SERVER_*": "Defaults for the Prefect server that Equipoise starts. Your own settings come first.",
    "EQUIPOISE_SERVER_PASSWORD": "Hands that server its password. Do not set it yourself.",
    "LLAMA_*": "Removed for a local model's server, so that only the study file decides how it runs.",
}


def page() -> Iterator[str]:
    """Yield the page's paragraphs."""
    yield "# Environment variables and exit codes"
    yield "## Environment variables"
    yield (
        "An API key is read from the variable that its seat names in `api_key_env`. A seat can name more variables in "
        "`base_url_env` and `headers_env`."
    )
    for title, variables in (
        ("Equipoise's own", OWN),
        ("Shared with other tools", SHARED),
        ("Set for an application that has `uses`", FOR_PROGRAMS),
        ("Set for the servers that Equipoise starts", FOR_SERVERS),
    ):
        yield f"### {title}"
        rows = [(", ".join(f"`{name}`" for name in names.split()), meaning) for names, meaning in variables.items()]
        yield table(["Variable", "Meaning"], rows)
    yield "## Exit codes"
    yield table(["Code", "Meaning"], [(str(code.value), describe_field(ExitCode, code.name)) for code in ExitCode])
    yield (
        "`status` exits with 0 whatever the run's state. With `--json`, an error prints an object with the keys "
        "`error`, `problems` and `exit_code`."
    )
