"""One rank under `mpiexec`. It runs the pickled jobs in a folder, and pickles how each ended."""

import pickle
import sys
from pathlib import Path

from mpi4py import MPI

import refc


def outcome(artifact, argument, calls=None):
    """`calls` names a function for each rank. An exit is that of the whole process."""
    try:
        module = refc.load(artifact)
        if calls is None:
            return list(module.main.results(argument))
        if calls[MPI.COMM_WORLD.rank] == "exit":
            return "exited"
        return refc.on_each_rank(module, lambda rank, own: own[calls[rank]](argument))
    except refc.Error as error:
        return str(error)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    outcomes = [outcome(*job) for job in pickle.loads((folder / "jobs").read_bytes())]
    (folder / str(MPI.COMM_WORLD.rank)).write_bytes(pickle.dumps(outcomes))
