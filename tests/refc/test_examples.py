import re
import runpy

from refc.examples.__main__ import main


def test_the_packaged_example_agrees_with_numpy(capsys):
    main()
    errors = re.findall(r"within (\S+) of NumPy", capsys.readouterr().out)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-5


def test_the_training_example_learns(capsys, pytestconfig):
    runpy.run_path(pytestconfig.rootpath / "examples" / "train_with_jax.py")
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first / 100
