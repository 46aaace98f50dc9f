"""Bounds the memory that all functions together keep between their calls.

Fresh pages are slow, so a frame keeps its arena and its results' memory for the next call, which
then allocates nothing. But a program for each of many shapes would keep far too much. So a frame
that needs memory takes it from idle ones, once they hold the bound.
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from refc.runtime.locks import ForkSafeLock

KEPT_BYTES = 128 << 20  # or twice the most that one frame holds, so that two can take turns
IDLE_SECONDS = 3.0  # after which, at the earliest, what is past `KEPT_BYTES` goes
_STEPS_PER_DOUBLING = 8
_EXACT_BYTES = 1 << 20
_MOST_SPARE = 64


class Block(Protocol):
    size: int


B = TypeVar("B", bound=Block)


class Function(Protocol):
    idle_frames: list[Any]  # whoever takes a frame from there has it to themselves


class Holder(Generic[B]):
    """A frame, as its keeper sees it."""

    function: Callable[[], Function | None]  # a weak reference
    is_used = True  # each call sets it, and the keeper clears it now and then
    held_before = 0  # as it last took memory

    def held_bytes(self) -> int:
        raise NotImplementedError

    def needed_bytes(self) -> int:
        """By its last call."""
        raise NotImplementedError

    def give_up(self) -> list[B]:
        """Forgets all its memory, and gives what no result lies in. No call is running."""
        raise NotImplementedError


class Keeper(Generic[B]):
    """Of the memory of one device."""

    def __init__(self, lock: ForkSafeLock, kept_bytes: int = KEPT_BYTES) -> None:
        self._lock, self.kept_bytes, self._spare = lock, kept_bytes, list[B]()
        self._held: dict[weakref.ref[Holder[B]], int] = {}  # the last to take memory is last
        self._timer: threading.Timer | None = None

    def take(self, size: int, allocate: Callable[[int], B]) -> B:
        """At least `size` bytes."""
        with self._lock:
            while True:
                for position, block in enumerate(self._spare):
                    if size <= block.size <= 2 * size:
                        return self._spare.pop(position)
                if self._has_room(size) or not self._empty_oldest():
                    break
            self._trim(size)
        # With some room to spare, it also serves the next size of a sequence that grows.
        step = 1 if size < _EXACT_BYTES else (1 << size.bit_length() - 1) // _STEPS_PER_DOUBLING
        return allocate(size + -size % step)

    def give_back(self, block: B) -> None:
        with self._lock:
            self._spare.append(block)

    def settle(self, frame: Holder[B]) -> None:
        """After a call that took memory, while the frame is still the caller's."""
        with self._lock:
            held, before = frame.held_bytes(), frame.held_before
            frame.held_before = held
            self._held.pop(weakref.ref(frame), None)
            if held > max(
                self.kept_bytes, 2 * before
            ):  # so much is kept only if it is needed again
                frame.give_up()
            else:
                self._held[weakref.ref(frame, self._forget)] = held
            while not self._has_room(0) and self._empty_oldest():
                pass
            self._trim(0)
            if not (self._timer and self._timer.is_alive()):
                self._look_again_later()

    def _forget(self, frame: weakref.ref[Holder[B]]) -> None:
        self._held.pop(frame, None)

    def _has_room(self, wanted: int) -> bool:
        held = [wanted, *self._held.values()]
        return sum(held) <= max(self.kept_bytes, 2 * max(held))

    def _trim(self, wanted: int) -> None:
        """Spare blocks stay only within `kept_bytes`."""
        room = self.kept_bytes - wanted - sum(self._held.values())
        while self._spare and sum(block.size for block in self._spare) > room:
            del self._spare[0]
        del self._spare[:-_MOST_SPARE]

    def _empty_oldest(self) -> bool:
        return any(map(self._empty, list(self._held)))

    def _empty(self, reference: weakref.ref[Holder[B]]) -> bool:
        """Unless a call has it."""
        if (frame := reference()) is None or (function := frame.function()) is None:
            return False
        idle = function.idle_frames
        try:
            idle.remove(frame)
        except ValueError:
            return False
        self._forget(reference)
        self._spare += frame.give_up()
        idle.append(frame)
        return True

    def _look_again_later(self) -> None:
        if sum(self._held.values()) > self.kept_bytes:
            self._timer = threading.Timer(IDLE_SECONDS, self.empty_unused)
            self._timer.name, self._timer.daemon = "refc-keeper", True
            with suppress(RuntimeError):  # the system allows no more threads; a later call tries
                self._timer.start()

    def empty_unused(self) -> None:
        """Of the frames with no call since the last look, and those whose calls have shrunk."""
        with self._lock:
            for reference, held in self._held.copy().items():
                if frame := reference():
                    if not frame.is_used or held > self.kept_bytes / 2 + 4 * frame.needed_bytes():
                        self._empty(reference)
                    frame.is_used = False
            self._spare.clear()
            self._look_again_later()
