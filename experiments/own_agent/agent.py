"""An agent that answers questions about a warehouse. It uses the OpenAI SDK, and knows nothing of Equipoise."""

import json
from typing import Any

from openai import OpenAI

MODEL = "ibm-granite/granite-4.0-350m"
MOST_STEPS = 5
STOCK = {"kettle": 14, "lamp": 37, "scarf": 52, "radio": 26, "teapot": 81, "clock": 43, "rug": 19, "mirror": 68}

client = OpenAI()  # The SDK reads its address and key from the environment, which is how Equipoise meters it.


def count_stock(product: str) -> str:
    return str(STOCK.get(product, "There is no such product."))


def definition(list_products: bool) -> Any:
    product = {"type": "string", "enum": list(STOCK)} if list_products else {"type": "string"}
    parameters = {"type": "object", "properties": {"product": product}, "required": ["product"]}
    function = {"name": "count_stock", "description": "Count a product in the warehouse.", "parameters": parameters}
    return {"type": "function", "function": function}


def answer(messages: list[Any], params: dict[str, Any]) -> str:
    tools = [definition(params["list_products"])]
    for _ in range(MOST_STEPS):
        choice = client.chat.completions.create(model=MODEL, messages=messages, tools=tools).choices[0]
        if choice.finish_reason == "length":
            raise RuntimeError("the output cap cut the model's reply off")
        reply: Any = choice.message
        if not reply.tool_calls:
            return reply.content or ""
        messages.append(reply)
        for call in reply.tool_calls:
            result = count_stock(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError(f"there was no answer in {MOST_STEPS} steps")
