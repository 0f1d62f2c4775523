"""Holds an agent's conversation with a build through OpenAI's and Anthropic's SDKs: official_sdks.py BIN-FOLDER

It runs on each API, streamed and whole, with the base's templates. The model follows a script in each template's own
format, so every difference is the server's. patches/reproducers must be on the path.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic

import harness
from chats import CHAT, GEMMA, GLM, GPT_OSS, MESSAGES, NOTE, QWEN, RESPONSES, USER, ChatServer, qwen_call, tool
from harness import Json, expect
from scripted import CUE

ANSWER = '{"noted":true}'
# Each template's call of note(text="milk"), and its answer once it has the result. All think first.
SCRIPTS = {
    QWEN: (qwen_call("note", "text", "milk"), f"Yes.\n</think>\n\n{ANSWER}"),
    GPT_OSS: (
        "<|channel|>analysis<|message|>So.<|end|><|start|>assistant"
        ' to=functions.note<|channel|>commentary<|message|>{"text":"milk"}',
        f"<|channel|>final<|message|>{ANSWER}",
    ),
    GEMMA: ('<|channel>thought\nSo.<channel|><|tool_call>call:note{text:<|"|>milk<|"|>}<tool_call|>', ANSWER),
    GLM: (
        "So.</think><tool_call>note<arg_key>text</arg_key><arg_value>milk</arg_value></tool_call>",
        f"Yes.</think>{ANSWER}",
    ),
}
# No script calls this tool, and its schema once broke the grammar.
LIST = {"type": "object", "properties": {"items": {"type": "array", "items": {"type": "integer"}, "maxItems": 2000}}}


Noted = pydantic.create_model("Noted", noted=(bool, ...))


@dataclass
class Turn:
    text: str
    calls: list[tuple[str, str]]
    is_cut: bool
    cached: int
    prompt_tokens: int
    # The reply as the SDK gave it, and a result for each call, ready for the next request.
    history: list[Json]


RESULT = f"Written {CUE}."


def chat(url: str, is_streamed: bool, history: list[Json], limit: int, choice: str | None) -> Turn:
    api = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions
    fields: Any = {"model": "local", "messages": history, "max_completion_tokens": limit, "tools": tools(CHAT)}
    fields |= {"temperature": 0} | (
        {"tool_choice": {"type": "function", "function": {"name": choice}}} if choice else {}
    )
    if is_streamed:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in api.create(**fields, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = api.create(**fields)
    message, usage = reply.choices[0].message, reply.usage
    calls = message.tool_calls or []
    return Turn(
        message.content or "",
        [(call.function.name, call.function.arguments) for call in calls],
        reply.choices[0].finish_reason == "length",
        usage.prompt_tokens_details.cached_tokens,
        usage.prompt_tokens,
        [message.model_dump(exclude_none=True)]
        + [{"role": "tool", "tool_call_id": call.id, "content": RESULT} for call in calls],
    )


def responses(url: str, is_streamed: bool, history: list[Json], limit: int, choice: str | None) -> Turn:
    api = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).responses
    fields: Any = {"model": "local", "input": history, "max_output_tokens": limit, "tools": tools(RESPONSES)}
    fields |= {"temperature": 0} | ({"tool_choice": {"type": "function", "name": choice}} if choice else {})
    if is_streamed:
        with api.stream(**fields) as stream:
            events = list(stream)
        reply = events[-1].response
        deltas = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        expect(deltas == reply.output_text, f"the deltas give {deltas!r}")
    else:
        reply = api.create(**fields)
    calls = [item for item in reply.output if item.type == "function_call"]
    return Turn(
        reply.output_text,
        [(call.name, call.arguments) for call in calls],
        reply.status == "incomplete" and reply.incomplete_details.reason == "max_output_tokens",
        reply.usage.input_tokens_details.cached_tokens,
        reply.usage.input_tokens,
        [item.model_dump(exclude_none=True) for item in reply.output]
        + [{"type": "function_call_output", "call_id": call.call_id, "output": RESULT} for call in calls],
    )


def messages(url: str, is_streamed: bool, history: list[Json], limit: int, choice: str | None) -> Turn:
    api = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages
    fields: Any = {"model": "local", "messages": history, "max_tokens": limit, "tools": tools(MESSAGES)}
    fields |= {"extra_body": {"temperature": 0}} | ({"tool_choice": {"type": "tool", "name": choice}} if choice else {})
    if is_streamed:
        with api.stream(**fields) as stream:
            reply = stream.get_final_message()
    else:
        reply = api.create(**fields)
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT} for call in calls]
    return Turn(
        "".join(block.text for block in reply.content if block.type == "text"),
        [(call.name, json.dumps(call.input, separators=(",", ":"))) for call in calls],
        reply.stop_reason == "max_tokens",
        reply.usage.cache_read_input_tokens,
        reply.usage.cache_read_input_tokens + reply.usage.input_tokens,
        [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}],
    )


def tools(api: str) -> list[Json]:
    return [tool(api, "note", NOTE), tool(api, "list", LIST), tool(api, "ring")]


def check_conversation(server: ChatServer, api: Callable[..., Turn], is_streamed: bool) -> None:
    def ask(history: list[Json], limit: int = 200, choice: str | None = None) -> Turn:
        return api(f"http://127.0.0.1:{server.port}", is_streamed, history, limit, choice)

    opening = [{"role": "system", "content": "Be brief."}, USER]
    first = ask(opening)
    expect(first.calls == [("note", '{"text":"milk"}')] and not first.text and not first.is_cut, f"turn 1 is {first}")
    second = ask([*opening, *first.history, {"role": "system", "content": "Use French."}])
    expect(second.text == ANSWER and not second.calls and not second.is_cut, f"turn 2 is {second}")
    expect(second.cached >= first.prompt_tokens, f"turn 2 reuses {second.cached} of {first.prompt_tokens} tokens")
    expect("Use French." in server.last_prompt(), "a later system message is not in the prompt")

    chosen = ask(opening, choice="ring")
    expect(chosen.calls == [("ring", "{}")] and not chosen.text, f"the choice of ring gives {chosen}")
    try:
        ask(opening, choice="absent")
        raise harness.Fault("a tool that does not exist can be chosen")
    except (openai.BadRequestError, anthropic.BadRequestError) as error:
        expect("absent" in error.message, f"the refusal does not name the tool: {error.message}")

    # The conversation must go on from a call that was cut short, wherever that happened.
    cut_turns = list(itertools.takewhile(lambda turn: turn.is_cut, (ask(opening, limit) for limit in range(1, 60))))
    cut_calls = [turn for turn in cut_turns if turn.calls]
    expect(cut_calls, "no limit gives a reply that is marked as cut short in a call")
    for turn in cut_calls:
        expect(ask(opening + turn.history).text == ANSWER, f"the conversation ends after {turn.calls}")


def check_read_ahead(server: ChatServer, api: Callable[..., Turn], is_streamed: bool) -> None:
    """After a pause, a turn reads nothing before the client's own text. The model has a token for each byte."""
    url, history = f"http://127.0.0.1:{server.port}", [USER]
    turn = api(url, is_streamed, history, 200, "note")
    for guesses, (added, text) in enumerate((([], RESULT), ([{"role": "user", "content": "Why?"}], "Why?")), 1):
        deadline = time.monotonic() + harness.TIMEOUT_SECONDS
        while server.log().count("were read ahead") < guesses:
            expect(time.monotonic() < deadline, f"nothing is read ahead after {turn}")
            time.sleep(0.02)
        # The Messages API has no empty message, which is what follows a reply without calls.
        history = history + [each for each in turn.history if each != {"role": "user", "content": []}] + added
        turn = api(url, is_streamed, history, 200, None)
        read, new = turn.prompt_tokens - turn.cached, text + server.last_prompt().split(text)[-1]
        expect(read <= len(new.encode()) + 1, f"{read} tokens are read for {new!r}")


def check_structured_output(server: ChatServer) -> None:
    """Each SDK makes the schema from a class, and reads the reply into it."""
    url, history = f"http://127.0.0.1:{server.port}", [{"role": "user", "content": RESULT}]
    client: Any = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    claude: Any = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
    usual = {"model": "local", "extra_body": {"temperature": 0, "max_tokens": 200}}
    found = [
        client.chat.completions.parse(messages=history, response_format=Noted, **usual).choices[0].message.parsed,
        client.responses.parse(input=history, text_format=Noted, **usual).output_parsed,
        claude.messages.parse(messages=history, max_tokens=200, output_format=Noted, **usual).parsed_output,
    ]
    expect(all(isinstance(each, Noted) for each in found), f"the structured outputs are {found}")


def main() -> None:
    # The servers run without flash attention, where reading ahead is not the default.
    os.environ["GGML_LF_READ_AHEAD"] = "1"
    with tempfile.TemporaryDirectory() as scratch, harness.cleanup:
        harness.paths.update(bin=Path(sys.argv[1]).resolve(), scratch=Path(scratch))
        for template, (call, answer) in SCRIPTS.items():
            server = ChatServer(template, call, after_cue=answer)
            for api, is_streamed in itertools.product((chat, responses, messages), (False, True)):
                print(f"{template}: {api.__name__}{', streamed' * is_streamed}", flush=True)
                check_conversation(server, api, is_streamed)
                check_read_ahead(ChatServer(template, call, after_cue=answer), api, is_streamed)
            print(f"{template}: structured output", flush=True)
            check_structured_output(server)


if __name__ == "__main__":
    main()
