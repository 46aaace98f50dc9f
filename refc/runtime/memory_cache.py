"""A caching allocator, which bounds the memory that all functions keep between their calls.

Fresh pages are slow, so a frame keeps its arena and its results' memory for the next call, which
then allocates nothing. But a program for each of many shapes would keep far too much. So a frame
that needs memory takes it from idle ones, once they fill the cache.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from refc.runtime.locks import ForkSafeLock

# A cache holds this much, or twice the most that one frame holds, so that two can take turns.
CAPACITY = 128 << 20
IDLE_SECONDS = 3.0  # Memory past the capacity is freed once it has been idle for this long.
_EXACT_BYTES = 1 << 20  # A larger size is rounded up, to one of so many steps in each doubling.
_STEPS_PER_DOUBLING = 8
_MOST_SPARE_BLOCKS = 64


class Block(Protocol):
    size: int


B = TypeVar("B", bound=Block)


class Function(Protocol):
    idle_frames: list[Any]  # Whoever takes a frame from this list has it to themselves.


class CachedFrame(ABC, Generic[B]):
    """A frame, as the cache sees it."""

    function: Callable[[], Function | None]  # This is a weak reference.
    is_used = True  # Each call sets this, and the cache clears it now and then.
    has_grown = False  # A call that takes memory sets this, and then has the cache count it.
    held_before = 0  # The frame held this many bytes when they were last counted.

    @abstractmethod
    def held_bytes(self) -> int: ...

    @abstractmethod
    def needed_bytes(self) -> int:
        """Returns the bytes that the last call used."""

    @abstractmethod
    def release_memory(self) -> list[B]:
        """Drops all its memory between calls, and returns the blocks in which no result lies."""


class MemoryCache(Generic[B]):
    """Manages the memory of one device."""

    def __init__(self, lock: ForkSafeLock, capacity: int = CAPACITY) -> None:
        self._lock, self.capacity, self._spare = lock, capacity, list[B]()
        # This holds the bytes of each frame. The last frame to take memory comes last.
        self._held: dict[weakref.ref[CachedFrame[B]], int] = {}
        self._timer: threading.Timer | None = None

    def take(self, size: int, allocate: Callable[[int], B]) -> B:
        """Returns a block of at least `size` bytes."""
        with self._lock:
            while True:
                for position, block in enumerate(self._spare):
                    if size <= block.size <= 2 * size:
                        return self._spare.pop(position)
                if self._has_room(size) or not self._evict_oldest():
                    break
            self._trim(size)
        # With some room to spare, the block also serves the next size of a sequence that grows.
        step = 1 if size < _EXACT_BYTES else (1 << size.bit_length() - 1) // _STEPS_PER_DOUBLING
        return allocate(size + -size % step)

    def give_back(self, block: B) -> None:
        with self._lock:
            self._spare.append(block)

    def account(self, frame: CachedFrame[B]) -> None:
        """Counts the memory that a call has taken. The frame must still be the caller's."""
        with self._lock:
            held, before = frame.held_bytes(), frame.held_before
            frame.held_before, frame.has_grown = held, False
            self._held.pop(weakref.ref(frame), None)
            # A frame keeps more than the capacity only if a second call needs about as much.
            if held > max(self.capacity, 2 * before):
                frame.release_memory()
            else:
                self._held[weakref.ref(frame, self._forget)] = held
            while not self._has_room(0) and self._evict_oldest():
                pass
            self._trim(0)
            if not (self._timer and self._timer.is_alive()):
                self._look_again_later()

    def _forget(self, frame: weakref.ref[CachedFrame[B]]) -> None:
        self._held.pop(frame, None)

    def _has_room(self, wanted: int) -> bool:
        held = [wanted, *self._held.values()]
        return sum(held) <= max(self.capacity, 2 * max(held))

    def _trim(self, wanted: int) -> None:
        """Frees the spare blocks that pass the capacity."""
        room = self.capacity - wanted - sum(self._held.values())
        while self._spare and sum(block.size for block in self._spare) > room:
            del self._spare[0]
        del self._spare[:-_MOST_SPARE_BLOCKS]

    def _evict_oldest(self) -> bool:
        return any(map(self._evict, list(self._held)))

    def _evict(self, reference: weakref.ref[CachedFrame[B]]) -> bool:
        """Takes a frame's memory unless a call is using it, and returns whether it did."""
        if (frame := reference()) is None or (function := frame.function()) is None:
            return False
        idle = function.idle_frames
        try:
            idle.remove(frame)
        except ValueError:
            return False
        self._forget(reference)
        self._spare += frame.release_memory()
        idle.append(frame)
        return True

    def _look_again_later(self) -> None:
        if sum(self._held.values()) > self.capacity:
            self._timer = threading.Timer(IDLE_SECONDS, self.evict_unused)
            self._timer.name, self._timer.daemon = "refc-memory-cache", True
            with suppress(RuntimeError):  # If no thread can start, a later call tries again.
                self._timer.start()

    def evict_unused(self) -> None:
        """Evicts the frames with no call since the last look, and those whose calls have shrunk."""
        with self._lock:
            for reference, held in self._held.copy().items():
                if frame := reference():
                    if not frame.is_used or held > self.capacity / 2 + 4 * frame.needed_bytes():
                        self._evict(reference)
                    frame.is_used = False
            self._spare.clear()
            self._look_again_later()
