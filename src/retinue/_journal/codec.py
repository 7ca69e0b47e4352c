"""Events as JSON. A file is written as its hash, and its bytes are kept elsewhere."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Union

import msgspec
from msgspec.structs import replace

from .. import events
from .._errors import StoreError
from .._messages import File, ToolCall
from ..events import Doubt, Event
from .state import MAIN, Conversation, States, Thread

FORMAT = 2
CHECKPOINT_VERSION = 2  # Raise it in each release that changes what the fold makes of a thread.
EVENT_TYPES = {
    str(kind.__struct_config__.tag): kind for kind in events.Event.__subclasses__() if not kind.live
}
AnyEvent: Any = Union[*EVENT_TYPES.values()]


class Newer(StoreError):
    """Data that is sound JSON, in a shape that this release does not know."""

    @staticmethod
    def of(what: str, error: Exception) -> "Newer":
        return Newer(f"{what} is from a later release ({error}). Upgrade retinue.")


class Unknown(Event, kw_only=True):
    """An event from a later release that is safe to skip. It keeps its place and its bytes."""

    raw: msgspec.Raw

    @property
    def type(self) -> str:
        return msgspec.json.decode(self.raw, type=_Head).type


class _Head(msgspec.Struct):
    type: str
    ignorable: bool = False


class Encoder:
    """Encodes values, and gathers the files that they refer to."""

    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        # A method of its own would make a cycle, and each commit would leave one to collect.
        self.encode = msgspec.json.Encoder(enc_hook=partial(_refer, self.files)).encode

    def event(self, event: Event) -> bytes:
        """An event without what a row or a line holds beside it."""
        if type(event) is Unknown:
            return bytes(event.raw)
        data = self.encode(replace(event, seq=0, run="", thread=""))
        return data[:-1] + b',"ignorable":true}' if event.ignorable else data

    def fields(self, event: Event) -> bytes:
        """An event without its type too, which a row has a column for."""
        rest = self.event(event).partition(b",")[2]
        return b"{" + rest if rest else b"{}"


def _refer(files: dict[str, File], file: File) -> dict[str, str]:
    files[file.hash] = file
    return {"hash": file.hash, "media_type": file.media_type, "name": file.name}


class Decoder:
    """Decodes values. Their files are empty until `fill` is given the bytes."""

    def __init__(self) -> None:
        self.files: list[File] = []
        self._event = msgspec.json.Decoder(AnyEvent, dec_hook=self._file).decode

    def _file(self, kind: type, reference: Any) -> File:
        file = File(data=b"", media_type=reference["media_type"], name=reference["name"])
        file._hash = reference["hash"]
        self.files.append(file)
        return file

    def decode(self, data: bytes, kind: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=kind, dec_hook=self._file)
        except (msgspec.DecodeError, KeyError, RecursionError) as error:
            raise _unreadable("a record", data, error) from None

    def row(self, seq: int, run: str, thread: str, type: str, fields: bytes | str) -> Event:
        if isinstance(fields, str):  # SQLite's own JSON functions write text.
            fields = fields.encode()
        rest = b"}" if fields == b"{}" else b"," + fields[1:]
        return self.event(seq, run, thread, b'{"type":"%b"%b' % (type.encode(), rest))

    def event(self, seq: int, run: str, thread: str, data: bytes) -> Event:
        try:
            event: Event = self._event(data)
        except (msgspec.DecodeError, KeyError, RecursionError) as error:
            if not isinstance(fault := _unreadable(f"event {seq}", data, error), Newer):
                raise fault from None
            if not (head := self.decode(data, _Head)).ignorable:
                unknown = Newer(f'event {seq} is a "{head.type}". Upgrade retinue.')
                raise (fault if head.type in EVENT_TYPES else unknown) from None
            event = Unknown(raw=msgspec.Raw(data))
        event.seq, event.run, event.thread = seq, run, thread
        return event

    def fill(self, contents: Mapping[str, bytes]) -> None:
        for file in self.files:
            if file.hash not in contents:
                raise StoreError(f'the bytes of "{file.path}" are missing. Restore a backup.')
            file.data = contents[file.hash]


def _unreadable(what: str, data: bytes, error: Exception) -> StoreError:
    """Damage breaks the JSON. A later release writes whole JSON, with new kinds and shapes."""
    if isinstance(error, msgspec.ValidationError):
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(data, type=msgspec.Raw)
            return Newer.of(what, error)
    return StoreError(f"{what} is damaged ({error}). Restore a backup.")


class Checkpoint(msgspec.Struct):
    """The fold between two runs, without messages. It can always be made again from events."""

    seq: int
    threads: list[Thread]
    version: int = 1
    doubts: list[Doubt] = msgspec.field(default_factory=list)
    states: States = msgspec.field(default_factory=dict)
    background: dict[str, ToolCall] = msgspec.field(default_factory=dict)

    @staticmethod
    def of(state: Conversation, seq: int) -> "Checkpoint":
        kept = (t for t in state.threads.values() if t.lasting or t.id == MAIN)
        bare = [replace(t, messages=[], offset=t.count + len(t.closing()), task=None) for t in kept]
        return Checkpoint(
            seq, bare, CHECKPOINT_VERSION, state.doubts, state.states, state.background
        )

    def state(self) -> Conversation:
        """Empty for another version, whose fold may have kept less or meant something else."""
        if self.version != CHECKPOINT_VERSION:
            return Conversation()
        threads = {thread.id: thread for thread in self.threads}
        return Conversation(
            seq=self.seq,
            threads=threads,
            doubts=self.doubts,
            states=self.states,
            background=self.background,
        )
