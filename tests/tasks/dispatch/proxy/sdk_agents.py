"""Agents as their authors would write them, with nothing of Equipoise in them. Each looks something up, and answers."""

import json

SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}


def look(word: str) -> str:
    """Look a word up."""
    return f"found {word}"


def openai_chat(messages, params):
    from openai import OpenAI

    client, messages = OpenAI(), list(messages)
    asked = {"model": "inner", "tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]}
    while True:
        if params["stream"]:
            with client.chat.completions.stream(messages=messages, **asked) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(messages=messages, **asked).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = look(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def anthropic_messages(messages, params):
    from anthropic import Anthropic

    client, messages = Anthropic(), list(messages)
    asked = {"model": "inner", "max_tokens": 30, "tools": [{"name": "look", "input_schema": SCHEMA}]}
    while True:
        if params["stream"]:
            with client.messages.stream(messages=messages, **asked) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(messages=messages, **asked)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": look(**use.input)} for use in reply.content
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


async def openai_agents(messages, params):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="Looker", model="inner", tools=[function_tool(look)])
    if not params["stream"]:
        return (await Runner.run(agent, messages)).final_output
    deltas = []
    async for event in Runner.run_streamed(agent, messages).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            deltas.append(event.data.delta)
    return "".join(deltas)


def langchain(messages, params):
    from functools import reduce
    from operator import add

    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    messages = list(messages)
    for model in (ChatOpenAI(model="inner"), ChatAnthropic(model="inner", max_tokens=30)):
        model = model.bind_tools([tool(look)])
        reply = reduce(add, model.stream(messages)) if params["stream"] else model.invoke(messages)
        messages += [reply, *(tool(look).invoke(call) for call in reply.tool_calls)]
    return reply.text
