import json

import numpy as np

from refc.host.layouts import Layout, View


def random_view(random, array):
    """A reshape, a transposition and a slice of `array`, and the view that does the same."""
    sizes, count = [], array.size
    while count > 1:
        sizes.append(int(random.choice([n for n in range(2, count + 1) if count % n == 0])))
        count //= sizes[-1]
    order = random.permutation(len(sizes) + 1)
    cuts = tuple(slice(random.integers(2), None, random.integers(1, 3)) for _ in sizes)
    cuts = cuts if random.random() < 0.3 else ()

    def change(x):
        return np.ascontiguousarray(x).reshape(*sizes, 1)[cuts].transpose(order)

    positions = change(np.arange(array.size))
    strides = tuple(stride // positions.itemsize for stride in positions.strides)
    return change(array), View(positions.shape, strides, int(positions.flat[0]))


def test_a_layout_gives_what_its_steps_give_one_by_one():
    random, stored, composed = np.random.default_rng(0), np.arange(720, dtype=np.float32), 0
    for _ in range(300):
        array, layout = stored, Layout()
        for _ in range(3):
            array, view = random_view(random, array)
            layout = layout.viewed(view)
        composed += 3 - len(layout.views)
        layout = Layout.of(json.loads(json.dumps(layout.converted("f16")._asdict())))
        assert np.array_equal(layout.apply(stored), array.astype(np.float16))
        width = int(random.integers(1, 9))
        matrix = array.reshape(-1, array.shape[-1])
        padded = np.pad(matrix, ((0, 0), (0, -array.shape[-1] % width)))
        panels = padded.reshape(len(matrix), -1, width).swapaxes(0, 1)
        packed = layout._replace(panel_width=width)
        assert np.array_equal(packed.apply(stored).reshape(panels.shape), panels)
        assert packed.result_count(stored.size) == panels.size
    assert 100 < composed < 600


def test_a_view_past_the_end_gives_no_count():
    for view in (View((2, 3), (4, 1), 0), View((2,), (-1,), 1), View((1,), (1,), 6)):
        assert Layout((view,)).result_count(6) is None
