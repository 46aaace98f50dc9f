"""A quick sample, or with `--fuzz-count` a long run. See `docs/limits.md`."""

import resource

import pytest

from tests.fuzzing import seeds
from tests.fuzzing.fuzzer import Fuzzer

QUICK_COUNT = 1000
MOST_BYTES = 4 << 30


@pytest.fixture
def fuzzer(pytestconfig):
    texts, flags = seeds.own_programs(), pytestconfig.option
    if flags.fuzz_folder:
        texts += seeds.programs_in(flags.fuzz_folder)
    if flags.fuzz_count:
        texts += seeds.quoted_programs()
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    return Fuzzer(texts, flags.fuzz_seed, flags.fuzz_count or QUICK_COUNT)


@pytest.mark.filterwarnings("ignore:this program is partitioned")
def test_any_input_gives_a_result_or_an_error_of_ours(fuzzer, tmp_path):
    fuzzer.run(tmp_path)
    print(", ".join(f"{count} {what}" for what, count in fuzzer.tally.most_common()))
    assert not fuzzer.tally["findings"], f"an input for each cause is in {tmp_path}"
    for stage in ("refused", "verified", "lowered", "interpreted", "loaded"):
        assert fuzzer.tally[stage] > fuzzer.count // 500, stage
