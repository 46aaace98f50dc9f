"""This module holds what launches would cost on a card, as counted from their accesses."""

from dataclasses import astuple, dataclass

_SECTOR_BYTES = 32
H100_MULTIPROCESSORS = 132


@dataclass(frozen=True)
class Counters:
    """Totals over some launches. A ratio is None if there was nothing to count."""

    wavefronts: int = 0  # They are those of shared memory.
    ideal_wavefronts: int = 0  # There would be so many with no bank conflict.
    loaded_bytes: int = 0  # This and the next three are of global memory.
    loaded_sectors: int = 0
    stored_bytes: int = 0
    stored_sectors: int = 0
    working_threads: int = 0  # These touch memory at all.
    working_blocks: int = 0
    threads: int = 0
    blocks: int = 0
    counted_blocks: int = 0  # The rest are estimated from these.
    launches: int = 0
    multiprocessors: int = 0  # So many of an H100's get a working block.

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def bank_conflicts(self) -> int:
        return self.wavefronts - self.ideal_wavefronts

    @property
    def conflict_ways(self) -> float | None:
        """The wavefronts over the ideal ones, which is 1 if there is no bank conflict."""
        return _ratio(self.wavefronts, self.ideal_wavefronts)

    @property
    def load_efficiency(self) -> float | None:
        """The bytes asked for over those moved, which is 1 if every sector is full."""
        return _ratio(self.loaded_bytes, _SECTOR_BYTES * self.loaded_sectors)

    @property
    def store_efficiency(self) -> float | None:
        return _ratio(self.stored_bytes, _SECTOR_BYTES * self.stored_sectors)

    @property
    def share_idle(self) -> float | None:
        return _ratio(self.threads - self.working_threads, self.threads)

    @property
    def share_of_h100(self) -> float | None:
        return _ratio(self.multiprocessors, H100_MULTIPROCESSORS * self.launches)

    def as_dict(self) -> dict[str, float | None]:
        derived = (name for name, x in vars(Counters).items() if isinstance(x, property))
        return vars(self) | {name: getattr(self, name) for name in derived}


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
