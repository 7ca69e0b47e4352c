"""What a test scripts, and how the test provider writes it in each protocol."""

import base64
import itertools
import json
import re
import struct
from dataclasses import dataclass, field

from tests.support import provider_bedrock, provider_search

PNG = b"\x89PNG\r\n\x1a\n a picture"
SOUND = b"\x00\x01" * 50

_numbers = itertools.count(1)


class Call:
    """A tool call, by the tool's name on the wire."""

    def __init__(self, name, /, **arguments):
        self.name, self.arguments, self.text, self.id = name, arguments, json.dumps(arguments), None

    @classmethod
    def raw(cls, name, text, id=None):
        """A call whose arguments are this text, JSON or not, and whose id may be chosen."""
        call = cls(name)
        try:
            call.arguments = json.loads(text)
        except ValueError:
            call.arguments = text
        call.text, call.id = text, id
        return call

    def halves(self):
        return self.text[: len(self.text) // 2], self.text[len(self.text) // 2 :]


@dataclass
class Fail:
    status: int
    message: str = "It failed."
    headers: dict | None = None
    code: str | None = None


class Say:
    """A reply of text and calls. Text streams a word at a time, and arguments in two halves.

    finish: "length", "refusal" or "pause_turn", if not the natural one.
    usage: (input, output) tokens, where None is the default; False bills but reports nothing.
    thinking: reasoning, which is signed and must be sent back with the calls.
    searches, cites: how many searches the provider made, and the addresses that the text cites.
    refusal: the words of a refusal.
    cut: the stream ends early: after this many deltas or, if True, just before its end marker.
    stall: the same, but the connection then stays open and silent.
    until: a `threading.Event` that lets a stalled stream go on to its end.
    error: a `Fail` that comes inside the 200 reply, where `cut` says or else after the deltas.
    """

    def __init__(
        self,
        *parts,
        finish=None,
        usage=None,
        thinking=None,
        refusal=None,
        cut=None,
        stall=None,
        until=None,
        error=None,
        searches=0,
        cites=(),
    ):
        self.searches, self.cites, self.until = searches, cites, until
        self.text = "".join(part for part in parts if isinstance(part, str))
        self.calls = [part for part in parts if isinstance(part, Call)]
        self.finish = finish or ("refusal" if refusal else "tool_calls" if self.calls else "stop")
        self.usage, self.thinking, self.refusal, self.error = usage, thinking, refusal, error
        self.cut, self.stall = (None if each is False else each for each in (cut, stall))

    @staticmethod
    def words(text):
        return re.findall(r"\s*\S+|\s+", text or "")

    def size(self):
        written = [self.text, self.thinking, self.refusal, *(call.text for call in self.calls)]
        return sum(len(text or "") for text in written) // 4 + 1


@dataclass
class Events:
    """A stream: `body`, then `end`. `deltas` has the length of the body after each delta."""

    protocol: str
    body: list = field(default_factory=list)
    end: list = field(default_factory=list)
    deltas: list = field(default_factory=list)

    def delta(self, event):
        self.body.append(event)
        self.deltas.append(len(self.body))

    def all(self):
        return [self._frame(event) for event in self.body + self.end]

    def broken(self, say):
        count = say.stall if say.cut is None else say.cut
        kept = self.body
        if type(count) is int and count <= len(self.deltas):
            kept = kept[: self.deltas[count - 1] if count else 0]
        if say.error:
            kept = [*kept, error(self.protocol, say.error, streamed=True)]
        return [self._frame(event) for event in kept]

    def _frame(self, event):
        if self.protocol == "bedrock":
            return provider_bedrock.frame(event)
        if event == "[DONE]":
            return "data: [DONE]\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return (
            f"{name}data: {json.dumps(event)}" + ("\r\n" if self.protocol == "gemini" else "\n") * 2
        )


def error(protocol, fail, streamed=False):
    kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
    kind = kinds.get(fail.status, "overloaded_error" if fail.status >= 500 else "api_error")
    said = {"message": fail.message}
    if protocol == "bedrock":
        names = {400: "validationException", 429: "throttlingException"}
        return {names.get(fail.status, "internalServerException"): said} if streamed else said
    if protocol == "anthropic":
        return {"type": "error", "error": {"type": fail.code or kind, **said}}
    if protocol == "gemini":
        return {"error": {"code": fail.status, "status": fail.code or "UNAVAILABLE", **said}}
    if protocol == "openai" and streamed:
        return {"type": "error", "code": fail.code or kind, **said}
    return {"error": {"type": kind, "code": fail.code, **said}}


def write(seen, say, signature, taken, given):
    """The reply as a whole body, and as events."""
    events = Events(seen.protocol)
    if seen.endpoint != "chat" and (seen.protocol == "openai" or seen.endpoint == "embedding"):
        return _media(seen, say, taken, given), events
    writer = {
        "openai-chat": _chat,
        "openai": _responses,
        "anthropic": _anthropic,
        "gemini": _gemini,
        "bedrock": provider_bedrock.write,
    }
    calls = [(f"id_{next(_numbers)}" if c.id is None else c.id, c) for c in say.calls]
    return writer[seen.protocol](seen, say, calls, signature, taken, given, events), events


def _chat(seen, say, calls, signature, taken, given, events):
    def chunk(finish=None, **delta):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def thought(text, **signed):
        if seen.model.startswith("deepseek"):
            return {"reasoning_content": text}
        detail = {"type": "reasoning.text", "index": 0, "text": text, **signed}
        return {"reasoning": text, "reasoning_details": [detail]}

    message = {"role": "assistant", "content": say.text or None, "refusal": say.refusal}
    events.body.append(chunk(role="assistant"))
    if say.thinking is not None:
        message |= thought(say.thinking, signature=signature)
        for word in say.words(say.thinking):
            events.delta(chunk(**thought(word)))
        events.body.append(chunk(**thought("", signature=signature)))
    for key, text in (("content", say.text), ("refusal", say.refusal)):
        for word in say.words(text):
            events.delta(chunk(**{key: word}))
    for index, (id, call) in enumerate(calls):
        start = {"id": id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        whole = start | {"function": {"name": call.name, "arguments": call.text}}
        message.setdefault("tool_calls", []).append(whole)
        events.body.append(chunk(tool_calls=[{"index": index, **start}]))
        for half in call.halves():
            events.delta(chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]))
    finish = "stop" if say.refusal else say.finish.replace("refusal", "content_filter")
    counts = {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": taken + given}
    usage = None if say.usage is False else counts
    events.end = [chunk(finish), {"choices": [], "usage": usage}, "[DONE]"]
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def _responses(seen, say, calls, signature, taken, given, events):
    output = []

    def add(kind, delta_name, pieces, **fields):
        item = {"type": kind, "id": f"{kind}_{next(_numbers)}"}
        item |= {"name": fields["name"]} if "name" in fields else {}
        at = {"output_index": len(output)}
        events.body.append({"type": "response.output_item.added", **at, "item": item})
        for piece in pieces:
            events.delta({"type": f"response.{delta_name}.delta", **at, "delta": piece})
        output.append(item | fields)
        events.body.append({"type": "response.output_item.done", **at, "item": output[-1]})

    events.body.append({"type": "response.created", "response": {"status": "in_progress"}})
    if say.thinking is not None:
        fields = {"summary": [{"type": "summary_text", "text": say.thinking}]}
        fields["encrypted_content"] = signature
        add("reasoning", "reasoning_summary_text", say.words(say.thinking), **fields)
    for _ in range(say.searches):
        add("web_search_call", "", (), status="completed", action={"type": "search", "query": "a"})
    if say.text:
        cited = provider_search.openais_citations(say)
        content = [{"type": "output_text", "text": say.text, "annotations": cited}]
        add("message", "output_text", say.words(say.text), role="assistant", content=content)
    if say.refusal:
        content = [{"type": "refusal", "refusal": say.refusal}]
        add("message", "refusal", say.words(say.refusal), role="assistant", content=content)
    for id, call in calls:
        fields = {"call_id": id, "name": call.name, "arguments": call.text}
        add("function_call", "function_call_arguments", call.halves(), **fields)
    reasons = {"length": "max_output_tokens", "refusal": None if say.refusal else "content_filter"}
    reason = reasons.get(say.finish)
    response = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": None if say.usage is False else {"input_tokens": taken, "output_tokens": given},
    }
    events.end = [{"type": f"response.{response['status']}", "response": response}]
    return response


def _anthropic(seen, say, calls, signature, taken, given, events):
    content = []

    def add(block, empty, kind, key, pieces, *last):
        at = {"index": len(content)}
        content.append(block)
        events.body.append({"type": "content_block_start", **at, "content_block": block | empty})
        for piece in pieces:
            events.delta({"type": "content_block_delta", **at, "delta": {"type": kind, key: piece}})
        events.body += [{"type": "content_block_delta", **at, "delta": each} for each in last]
        events.body.append({"type": "content_block_stop", **at})

    usage = None if say.usage is False else {"input_tokens": taken, "output_tokens": given}
    opening = {"content": [], "usage": usage and usage | {"output_tokens": 1}}
    events.body.append({"type": "message_start", "message": opening})
    if say.thinking is not None:
        block = {"type": "thinking", "thinking": say.thinking, "signature": signature}
        signed = {"type": "signature_delta", "signature": signature}
        empty = {"thinking": "", "signature": ""}
        add(block, empty, "thinking_delta", "thinking", say.words(say.thinking), signed)
    for block in provider_search.for_anthropic(seen, say):
        add(block, {}, "", "", ())
    if text := say.text + (say.refusal or ""):
        cited = provider_search.anthropics_citations(say)
        block = {"type": "text", "text": text} | ({"citations": cited} if cited else {})
        last = ({"type": "citations_delta", "citation": each} for each in cited)
        add(block, {"text": "", "citations": None}, "text_delta", "text", say.words(text), *last)
    if say.finish == "pause_turn":
        block = provider_search.anthropics_call()
        add(block, {"input": {}}, "input_json_delta", "partial_json", [json.dumps(block["input"])])
    for id, call in calls:
        block = {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}
        add(block, {"input": {}}, "input_json_delta", "partial_json", call.halves())
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
    stop = {"stop_reason": reasons.get(say.finish, say.finish)}
    searched = {"server_tool_use": {"web_search_requests": say.searches}} if say.searches else {}
    usage, last = usage and usage | searched, usage and {"output_tokens": given, **searched}
    closing = {"type": "message_delta", "delta": stop, "usage": last}
    events.end = [closing, {"type": "message_stop"}]
    return {"type": "message", "role": "assistant", "content": content, **stop, "usage": usage}


def _gemini(seen, say, calls, signature, taken, given, events):
    def chunk(parts, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}

    parts = [{"text": word, "thought": True} for word in say.words(say.thinking)]
    parts += provider_search.geminis_parts(seen, say)
    thoughts = len(parts)
    if seen.endpoint == "chat":
        parts += [{"text": word} for word in say.words(say.text + (say.refusal or ""))]
    else:
        made = {"image": ("image/png", PNG), "speech": ("audio/L16;codec=pcm;rate=24000", SOUND)}
        kind, data = made[seen.endpoint]
        parts.append({"inlineData": {"mimeType": kind, "data": base64.b64encode(data).decode()}})
    parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for _, call in calls]
    if signature and len(parts) > thoughts:
        parts[-len(calls) or -1]["thoughtSignature"] = signature
    for part in parts:
        events.delta(chunk([part]))
    reasons = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
    reason = reasons.get(say.finish, say.finish)
    counts = {"promptTokenCount": taken, "candidatesTokenCount": given}
    usage = {} if say.usage is False else {"usageMetadata": counts}
    ending = {"finishReason": reason, **provider_search.geminis_grounding(say)}
    events.end = [chunk([{"text": ""}], **ending) | usage]
    return chunk(parts, **ending) | usage


def vector(text):
    """The embedding that the provider gives a text."""
    return [float(len(text)), 0.5, -1.0]


def _media(seen, say, taken, given):
    usage = {"input_tokens": taken, "output_tokens": given}
    if seen.protocol == "gemini":
        texts = [each["content"]["parts"][0]["text"] for each in seen.body["requests"]]
        return {"embeddings": [{"values": vector(text)} for text in texts]}
    if seen.endpoint == "embedding":
        packed = [
            base64.b64encode(struct.pack("<3f", *vector(text))) for text in seen.body["input"]
        ]
        data = [{"index": at, "embedding": each.decode()} for at, each in enumerate(packed)]
        return {"data": data[::-1], "usage": {"prompt_tokens": taken, "total_tokens": taken}}
    if seen.endpoint == "image":
        image = {"b64_json": base64.b64encode(PNG).decode()}
        return {"data": [image] * int(seen.body.get("n", 1)), "usage": usage}
    return SOUND if seen.endpoint == "speech" else {"text": say.text, "usage": usage}
