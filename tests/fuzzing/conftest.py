from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--fuzz-count", type=int, default=0, help="how many inputs a long run tries")
    parser.addoption("--fuzz-seed", type=int, default=0)
    parser.addoption("--fuzz-folder", type=Path, default=None, help="of .mlir files, as more seeds")
