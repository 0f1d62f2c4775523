"""Send /v1/messages a history of tool calls, and a context_management that clears all results but the last. The reply
counts as many input tokens as without it."""

from chats import GLM, MESSAGES, NOTE, QWEN, RESPONSES, USER, ChatServer, request, tool
from harness import Json, expect

TOOLS = [tool(MESSAGES, "note", NOTE), tool(MESSAGES, "keep", NOTE)]
TOOL_USES = {"type": "clear_tool_uses_20250919", "keep": {"type": "tool_uses", "value": 1}}
TRIGGERED = {**TOOL_USES, "trigger": {"type": "tool_uses", "value": 2}}
THINKING = {"type": "clear_thinking_20251015"}


def step(number: int, name: str) -> list[Json]:
    thinking = {"type": "thinking", "thinking": f"thought-{number}", "signature": ""}
    call = {"type": "tool_use", "id": f"c{number}", "name": name, "input": {"text": f"input-{number}"}}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": f"result-{number}" + " and more" * 20}
    return [{"role": "assistant", "content": [thinking, call]}, {"role": "user", "content": [result]}]


HISTORY = [USER, *step(0, "note"), {"role": "assistant", "content": "Noted."}, USER, *step(1, "keep"), *step(2, "note")]


def body(edit: Json) -> dict[str, object]:
    return request(MESSAGES, HISTORY, 1, tools=TOOLS, context_management={"edits": [edit]})


def expect_left(server: ChatServer, edit: Json, kind: str, numbers: list[int]) -> Json:
    """Checks which steps still have their text of this kind in the prompt, and returns the reply."""
    reply = server.ask(MESSAGES, body(edit))
    left = [number for number in range(3) if f"{kind}-{number}" in server.last_prompt()]
    expect(left == numbers, f"after {edit}, the prompt has the {kind} of the steps {left}")
    return reply


def reproduce() -> None:
    server = ChatServer(QWEN)
    reply = expect_left(server, TRIGGERED, "result", [2])
    whole = server.ask(f"{MESSAGES}/count_tokens", request(MESSAGES, HISTORY, tools=TOOLS))["input_tokens"]
    counted = server.ask(f"{MESSAGES}/count_tokens", body(TRIGGERED))
    expect(counted["context_management"] == {"original_input_tokens": whole}, f"the count is {counted}")
    saved = whole - counted["input_tokens"]
    report = {"applied_edits": [{"type": TOOL_USES["type"], "cleared_tool_uses": 2, "cleared_input_tokens": saved}]}
    [delta] = [event for event in server.stream(MESSAGES, body(TRIGGERED)) if event["type"] == "message_delta"]
    for found in (reply, delta):
        expect(found.get("context_management") == report, f"the edits are reported as {found}")

    expect_left(server, TRIGGERED, "input", [0, 1, 2])
    expect_left(server, {**TRIGGERED, "clear_tool_inputs": ["note"]}, "input", [1, 2])
    expect_left(server, {**TRIGGERED, "exclude_tools": ["keep"]}, "result", [1, 2])
    for least, left in ((saved, [2]), (saved + 1, [0, 1, 2])):
        expect_left(server, {**TRIGGERED, "clear_at_least": {"type": "input_tokens", "value": least}}, "result", left)
    for trigger, left in ((whole - 1, [2]), (whole, [0, 1, 2])):
        expect_left(server, {**TOOL_USES, "trigger": {"type": "input_tokens", "value": trigger}}, "result", left)

    server.expect_refusal(MESSAGES, body({"type": "compact_20260112"}), "compact_20260112")
    server.expect_refusal(MESSAGES, body({**TOOL_USES, "keep": 3}), "keep")
    server.expect_refusal(RESPONSES, request(RESPONSES, context_management=[{"type": "compaction"}]), "compaction")

    # This template shows the reasoning of earlier turns. Claude Code asks to keep all of it.
    server = ChatServer(GLM)
    expect_left(server, {**THINKING, "keep": "all"}, "thought", [0, 1, 2])
    [report] = expect_left(server, THINKING, "thought", [1, 2])["context_management"]["applied_edits"]
    expect(report["cleared_thinking_turns"] == 1, f"the edit is reported as {report}")
