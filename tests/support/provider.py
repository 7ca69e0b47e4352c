"""A strict, scripted model provider on loopback, for every test that needs one.

    with Provider() as provider:
        provider.script(Call("lookup", key="a"), "Done.")
        result = await run(agent, "Hello", model=provider.model("anthropic"))
        assert provider.requests[1].results == ["found"]

It runs in a thread of its own, so it serves sync tests, async tests and subprocesses (give them
`provider.env`). It speaks "openai-chat", "openai", "anthropic", "gemini", "bedrock" and "vertex",
streamed and not, and their token-counting, embedding, image, speech and transcription endpoints.

Replies come from the queue that `script(*replies)` fills, and then from `respond`, a sync or async
function of the `Seen` request. An async one runs on the provider's own loop; a sync one runs in a
thread, so it may block. A reply is text, a `Call`, a list of those, a `Say`, a `Fail` or a `Raw`.

What a real provider refuses gets a 400, uses up no reply, and is noted in `rejected`: a call
without exactly one result straight after it, a result without a call, a repeated or ill-formed
id, blank text, a missing, altered or foreign reasoning signature, an illegal tool name, a schema
that strict mode cannot take, invalid JSON or UTF-8, and what `provider_rules` says of particular
models. So is a request with no reply left for it.

`requests` has a `Seen` for each model call, and `counted` one for each count of tokens. `billed`
has (model, input tokens, output tokens) for each call that got a `Say`. `most_at_once` is the
peak of concurrent calls. `stalled` is set when a reply stalls, and `hung_up` when it is left.
"""

import asyncio
import inspect
import json
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from retinue._models.names import get_model
from retinue._models.presets import PRESETS
from tests.support import provider_replies as replies
from tests.support.provider_replies import Call, Fail, Say
from tests.support.provider_requests import Seen
from tests.support.provider_rules import Signatures
from tests.support.provider_turns import Rejected

__all__ = ["PROTOCOLS", "Call", "Fail", "Provider", "Raw", "Say", "Seen"]

PROTOCOLS = ("openai-chat", "openai", "anthropic", "gemini")


@dataclass
class Raw:
    """A reply as it is: text, bytes, a dict (as JSON), or an iterable of pieces (as a stream)."""

    body: object
    status: int = 200
    content_type: str | None = None
    headers: dict = field(default_factory=dict)


class Provider:
    def __init__(self):
        self.respond = None
        self.requests, self.counted, self.rejected, self.billed = [], [], [], []
        self.most_at_once = 0
        self.stalled, self.hung_up = threading.Event(), threading.Event()
        # Holds and limits go by credential, so each provider has its own key.
        self.key = f"sk-test-{uuid.uuid4().hex}"
        self._script = deque()
        self._signatures = Signatures()
        self._at_once = 0

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(started)], daemon=True
        )
        self._thread.start()
        assert started.wait(30), "the provider did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(10)

    def script(self, *replies):
        self._script.extend(replies)

    def base_url(self, provider):
        bare = provider in ("anthropic", "gemini", "azure", "bedrock", "vertex")
        return self.url if bare else f"{self.url}/v1"

    @property
    def env(self):
        """The variables that point every vendor here."""
        env = {}
        for name, preset in PRESETS.items():
            env[preset.url_variables[0]] = self.base_url(name)
            env[preset.key_variables[0]] = self.key
        return env | {"GEMINI_API_KEY": self.key}

    def model(self, protocol="openai-chat", name="test", **settings):
        """`protocol` may also be a preset, such as "mistral"."""
        protocol = "openai" if protocol == "openai-responses" else protocol
        here = {"base_url": self.base_url(protocol), "api_key": self.key}
        return get_model(f"{protocol}:{name}", **here | settings)

    async def _serve(self, started):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        started.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, request):
        seen = Seen(request.path, request.headers.copy(), await request.read())
        seen.target = request.raw_path
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            reply = await self._choose(seen)
            if isinstance(reply, Say):
                return await self._say(request, seen, reply)
            if isinstance(reply, Fail):
                reply = Raw(replies.error(seen.protocol, reply), reply.status, None, reply.headers)
            return await _send(request, reply)
        finally:
            self._at_once -= 1

    async def _choose(self, seen):
        try:
            try:
                seen.parse()
            finally:
                (self.counted if seen.endpoint == "count" else self.requests).append(seen)
            seen.check(self._signatures)
            if seen.endpoint == "count":
                count = len(seen.raw) // 4 + 64  # the call itself also carries options
                names = {"gemini": "totalTokens", "bedrock": "inputTokens"}
                return Raw({names.get(seen.protocol, "input_tokens"): count})
            if self._script:
                reply = self._script.popleft()
            elif inspect.iscoroutinefunction(self.respond):
                reply = await self.respond(seen)
            elif self.respond:
                reply = await asyncio.to_thread(self.respond, seen)
                reply = await reply if inspect.isawaitable(reply) else reply
            elif seen.endpoint != "chat":
                reply = "A transcript."
            else:
                raise Rejected("the script has no reply left")
        except Exception as error:
            self.rejected.append(str(error) if isinstance(error, Rejected) else repr(error))
            return Fail(400, self.rejected[-1])
        if isinstance(reply, Say | Fail | Raw):
            return reply
        return Say(*reply) if isinstance(reply, list | tuple) else Say(reply)

    async def _say(self, request, seen, say):
        taken, given = say.usage or (None, None)
        taken = len(seen.raw) // 4 if taken is None else taken
        given = min(say.size() if given is None else given, seen.max_tokens or 2**62)
        given = 0 if seen.endpoint == "embedding" else given
        self.billed.append((seen.model, taken, given))
        signature = self._signatures.issue(seen, say)
        whole, events = replies.write(seen, say, signature, taken, given)
        broken = say.cut is not None or say.stall is not None or say.error
        if not broken:
            return await _send(request, Raw(events.all() if seen.stream else whole))
        if say.error and not seen.stream:
            return await _send(request, Raw(replies.error(seen.protocol, say.error)))
        response = web.StreamResponse()
        response.content_type = "text/event-stream" if seen.stream else "application/json"
        await response.prepare(request)
        first = events.broken(say) if seen.stream else [json.dumps(whole)[:20]]
        for piece in first:
            await response.write(_bytes(piece))
        if say.until:
            await asyncio.to_thread(say.until.wait, 30)
            for piece in events.all()[len(first) :]:
                await response.write(_bytes(piece))
        elif say.stall is not None:
            self.stalled.set()
            try:
                await self._stop.wait()
            except asyncio.CancelledError:
                self.hung_up.set()
                raise
        return response


async def _send(request, raw):
    body = json.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
    whole = isinstance(body, str | bytes)
    kind = raw.content_type or ("application/json" if whole else "text/event-stream")
    headers = {"Content-Type": kind, **{k: str(v) for k, v in (raw.headers or {}).items()}}
    if whole:
        return web.Response(body=_bytes(body), status=raw.status, headers=headers)
    response = web.StreamResponse(status=raw.status, headers=headers)
    await response.prepare(request)
    with suppress(ConnectionError):
        for piece in body:
            await response.write(_bytes(piece))
            await asyncio.sleep(0)
    return response


def _bytes(piece):
    return piece.encode() if isinstance(piece, str) else piece
