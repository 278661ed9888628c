"""The same episodes through Inspect AI, in its own environment. Usage: run_inspect_agent.py URL"""

import os
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import store


@tool
def add():
    async def execute(amount: int) -> int:
        """Add to the total.

        Args:
            amount: What to add.
        """
        store().set("total", store().get("total", 0) + amount)
        return store().get("total")

    return execute


os.environ.update(BENCH_BASE_URL=f"{sys.argv[1]}/v1", BENCH_API_KEY="none")
items = json_dataset("items.jsonl", FieldSpec(input="question", target="answer"))
task = Task(items, solver=[use_tools(add()), generate()], scorer=exact())
# Its live log is off, which is its quicker setting.
[log] = eval(
    task, model="openai-api/bench/simulated", max_connections=64, max_tokens=16, display="none", log_realtime=False
)
sys.exit(log.status != "success")
