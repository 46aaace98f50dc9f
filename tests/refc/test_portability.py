"""The `reference` and `cpu` paths use nothing that only POSIX has."""

import os
import subprocess
import sys

# The libraries come first, since they make their own choices by platform.
WITHOUT_POSIX = """
import mmap, os, signal, sys, time, warnings
warnings.filterwarnings("ignore", category=EncodingWarning, module="(?!refc)")
import ctypes.util, multiprocessing.connection, numba, platformdirs, tempfile, xdsl.parser

for name in "fcntl grp pty pwd resource termios".split():
    sys.modules[name] = None
lacking = {
    os: "fork register_at_fork sched_getaffinity sched_setaffinity sched_yield getuid geteuid"
    " uname sysconf statvfs nice fchmod chown mkfifo pread pwrite posix_fadvise memfd_create"
    " setsid killpg getloadavg O_NOFOLLOW O_NONBLOCK O_CLOEXEC O_DIRECTORY",
    mmap: "PROT_READ PROT_WRITE MAP_SHARED MAP_PRIVATE MAP_ANON MAP_ANONYMOUS MAP_POPULATE"
    " MADV_HUGEPAGE MADV_DONTNEED MADV_WILLNEED MADV_FREE",
    signal: "SIGALRM SIGKILL SIGPIPE SIGCHLD SIGHUP alarm setitimer pthread_sigmask pthread_kill",
    time: "clock_gettime",
}
for module, names in lacking.items():
    for name in names.split():
        vars(module).pop(name, None)

from refc.cli import main

for target in ("reference", "cpu", "cpu"):
    main(["compile", sys.argv[1], "--target", target, "-o", "model.refc"])
    main(["run", "model.refc", "--input=2xf32=1 2"])
"""
PROGRAM = """
// Größe
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""


def test_compiling_and_running_need_no_posix_call_or_default_encoding(tmp_path, pytestconfig):
    (tmp_path / "model.mlir").write_text(PROGRAM, "utf-8", newline="\r\n")
    environment = os.environ | {
        "PYTHONPATH": str(pytestconfig.rootpath),
        "PYTHONWARNDEFAULTENCODING": "1",
        "REFC_CACHE_DIR": str(tmp_path / "cache"),
        "REFC_THREADS": "",
    }
    command = [sys.executable, "-c", WITHOUT_POSIX, "model.mlir"]
    finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert finished.stderr.decode() == ""
    assert finished.stdout.count(b"2xf32=-1 -2") == 3
