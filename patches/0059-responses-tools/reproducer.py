"""Send /v1/responses a tool of the type "namespace" or "custom". The reply counts as many input tokens as without
it."""

import json
import re

from chats import GLM, GPT_OSS, NOTE, QWEN, RESPONSES, USER, ChatServer, qwen_call, request, tool
from harness import Json, expect

GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"}
TOOLS = [
    {"type": "namespace", "name": "desk", "description": "Paper work.", "tools": [tool(RESPONSES, "note", NOTE)]},
    {"type": "custom", "name": "patch", "description": "Edits files.", "format": GRAMMAR},
]
PATCH = '+ "a"\n- \\b é'
SCRIPTED = 'add "b"\n+7'
LINES = """// A header, and its lines.
?start: header line+ [END]
header: VERB /"[^"]*"/ LF
line: "+" INT -> added
    | "-" INT
VERB: "ADD"i | "drop"
END: "."
%import common (INT, LF)
%ignore " "
"""


def expect_call(server: ChatServer, wanted: dict[str, str]) -> list[Json]:
    """Checks the call in a whole reply and in a stream, and returns the stream."""
    body = request(RESPONSES, tools=TOOLS)
    events = list(server.stream(RESPONSES, body))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    for output in (server.ask(RESPONSES, body)["output"], events[-1]["response"]["output"], done):
        expect(wanted.items() <= output[-1].items(), f"the call is {output[-1]}, and should have {wanted}")
    added = [event["item"] for event in events if event["type"] == "response.output_item.added"]
    expect(all(added[-1][key] == wanted[key] for key in ("type", "name")), f"the call opens as {added[-1]}")
    return events


def with_grammar(syntax: str, definition: str) -> dict[str, object]:
    grammar = {**GRAMMAR, "syntax": syntax, "definition": definition}
    return request(RESPONSES, tools=[{"type": "custom", "name": "patch", "format": grammar}])


def expect_grammars_to_hold(server: ChatServer) -> None:
    """The model wants to write SCRIPTED. It may where the grammar allows that, and otherwise writes what it must."""
    for syntax, definition, wanted in (
        ("lark", LINES, re.escape(SCRIPTED)),
        ("regex", r'^\w{3}(?i:\s"B"\n)\+[^a-z]é?$', re.escape(SCRIPTED)),
        ("regex", r'[x-z]{2}"\\\t\d', r'[x-z]{2}"\\\t\d'),
        ("lark", 'start: ("x" DIGIT) ~ 2 | "y".."z"\n%import common.DIGIT', r"x\dx\d|[yz]"),
    ):
        found = server.ask(RESPONSES, with_grammar(syntax, definition))["output"][-1].get("input", "")
        expect(re.fullmatch(wanted, found), f"under {definition!r} the input is {found!r}")
    for syntax, definition in (("regex", "(?=a)b"), ("regex", "(" * 9999), ("lark", "start: absent"), ("peg", "a")):
        server.expect_refusal(RESPONSES, with_grammar(syntax, definition), "the grammar of the tool")


def reproduce() -> None:
    server = ChatServer(QWEN, qwen_call("desk__note", "text", "milk"))
    prompt = server.prompt(RESPONSES, [USER], tools=TOOLS)
    for text in ("desk__note", "Paper work.", "Edits files.", "start: /.+/"):
        expect(text in prompt, f"the prompt lacks the tools' {text!r}")
    in_space = {"type": "function_call", "namespace": "desk", "name": "note", "arguments": '{"text":"milk"}'}
    expect_call(server, in_space)

    custom = {"type": "custom_tool_call", "name": "patch", "input": PATCH}
    events = expect_call(ChatServer(QWEN, qwen_call("patch", "input", PATCH)), custom)
    deltas = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
    expect(len(deltas) > 1 and "".join(deltas) == PATCH, f"the input is streamed as {deltas}")
    expect(not any("function_call" in event["type"] for event in events), "a custom call has a function's events")

    history = [USER, {**in_space, "call_id": "a"}, {"type": "function_call_output", "call_id": "a", "output": "Yes."}]
    history += [{**custom, "call_id": "b"}, {"type": "custom_tool_call_output", "call_id": "b", "output": "Patched."}]
    prompt = server.prompt(RESPONSES, history, tools=TOOLS)
    for text in ("<function=desk__note>", PATCH, "Patched."):
        expect(text in prompt, f"the prompt lacks the history's {text!r}")

    server.expect_refusal(RESPONSES, request(RESPONSES, tools=[{"type": "web_search"}]), "web_search")
    server.expect_refusal(RESPONSES, request(RESPONSES, tools=[*TOOLS, tool(RESPONSES, "desk__note")]), "desk__note")

    # Two templates that write a string as it is, and one that writes JSON.
    as_glm = f"<tool_call>patch<arg_key>input</arg_key><arg_value>{SCRIPTED}</arg_value></tool_call>"
    as_json = "<|channel|>commentary to=functions.patch<|message|>" + json.dumps({"input": SCRIPTED})
    expect_grammars_to_hold(ChatServer(QWEN, qwen_call("patch", "input", SCRIPTED)))
    expect_grammars_to_hold(ChatServer(GLM, as_glm, "--reasoning", "off"))
    expect_grammars_to_hold(ChatServer(GPT_OSS, as_json))
