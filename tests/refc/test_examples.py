import re

from refc.examples.__main__ import main


def test_the_packaged_example_agrees_with_numpy(capsys):
    main()
    errors = re.findall(r"within (\S+) of NumPy", capsys.readouterr().out)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-5
