"""Run by `make test-wheel`, with the loader of an old C library."""

import ctypes
import os
import sys
from pathlib import Path

# Before Python can load the newer one that lies beside it.
ctypes.CDLL(str(Path(sys.prefix).parent / "old/lib/libstdc++.so.6"))

from tilery._files.libraries import library_path  # noqa: E402
from tilery._tools.cli.main import main  # noqa: E402

assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
loaded = {line.split("/")[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
assert {name for name in loaded if name.startswith("libstdc++")} == {"libstdc++.so.6.0.25"}
for library in (
    library_path("tilery_ggml"),
    library_path("tilery").parents[1] / "cann/lib/libtilery_cann.so",
):
    ctypes.CDLL(str(library), os.RTLD_NOW)
assert main(["plan", "feeds_repeat", "--rows=-1", "--row-elements=1", "--output-size=1"]) == 2
sys.exit(main(["bench", "--turns=1", "--threads=2"]))
