"""A compiler whose kernels run as Arm code under qemu. Its first argument is the cross compiler.

Each kernel becomes a program for Arm, and a library for this machine that hands it every call.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CROSS = {"gcc": "aarch64-linux-gnu-g++", "clang": "clang++ --target=aarch64-linux-gnu"}


def as_cxx(family, programs):
    """The value for `CXX`. The Arm programs go into that folder."""
    return shlex.join([sys.executable, __file__, family, str(programs)])


def main(family, programs, *flags):
    flags = [x for x in flags if not x.startswith(("-march", "-mtune", "-shared"))]
    cross = CROSS[family].split()
    if "-E" in flags:
        return subprocess.run([*cross, *flags], check=True)
    library = flags.pop(place := flags.index("-o") + 1)
    program = tempfile.mkstemp(dir=programs)[1] + ".arm"
    flags.insert(place, program)
    code = sys.stdin.read() + f'#include "{HERE / "program.h"}"\n'
    subprocess.run([*cross, "-static", *flags], input=code, text=True, check=True)
    folders = [x for x in flags if x.startswith("-I")]
    relay = [HERE / "relay.cc", f'-DPROGRAM="{program}"', "-shared", "-fPIC", "-o", library]
    return subprocess.run(["c++", *folders, *relay], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
