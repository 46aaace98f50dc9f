import gc

import numpy as np

from refc.runtime.cpu.frames import Frame
from tests.support import compiled, lowered


def test_a_dropped_frame_is_freed_without_the_garbage_collector():
    """The collector's callbacks would also swallow a Ctrl-C that came while they ran."""

    def frames():
        return sum(type(x) is Frame for x in gc.get_objects())

    x = np.ones((64, 64), np.float32)
    main = compiled(lowered(lambda x: x + 1, x))
    gc.collect()
    gc.disable()
    try:
        before = frames()
        known = {id(x) for x in gc.get_objects() if type(x) is Frame}
        main(x)
        [frame] = [x for x in gc.get_objects() if type(x) is Frame and id(x) not in known]
        frame.function().idle_frames.clear()
        del frame
        assert frames() == before
    finally:
        gc.enable()
