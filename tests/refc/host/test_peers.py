import pytest

import refc
from refc.host import threads


def test_an_error_without_a_message_is_a_failure():
    def work(rank):
        raise refc.ExecutionError("")

    with pytest.raises(refc.ExecutionError):
        threads.run(2, work)
