from equipoise.tasks.dispatch.control import Control
from tests.support import run_plain, write_study

APIS = ["openai-chat", "anthropic"]
# The test study's prices are $1 and $2 for a million tokens, and a simulated reply has 10 and 5.
HALF_PRICE = (10 * 1 + 5 * 2) / 1e6 / 2


def batch_study(folder, provider, api="openai-chat", *, seat="", dispatch="", **parts):
    lines = {"seat": f"batch = true\n{seat}", "dispatch": f"poll_s = 0.01\n{dispatch}"}
    return write_study(folder, provider.url, api=api, **lines | parts)


def detach(folder):
    return run_plain(folder, control=Control(detach=True))


def sizes(provider):
    return [len(batch.calls) for batch in provider.batches]


def worst_case(call):
    """By the manual: a token for each byte and 100 more, and the cap of 20, at half price."""
    return ((len(call.raw) + 100) * 1 + 20 * 2) / 1e6 / 2


def finished(result):
    return result["status"] == "complete" and result["verification"]["verified"]
