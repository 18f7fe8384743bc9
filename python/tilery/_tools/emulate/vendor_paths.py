"""The include paths of the vendor's toolkit, which all lead to the stand-in."""

import re
from collections.abc import Iterable
from pathlib import Path

# Folders that projects also use, such as op_host/ and util/, are matched only by whole names.
_PATHS = re.compile(
    r"""
    (exe_graph|graph|register|platform|tiling|kernel_tiling|op_common|runtime|ascendc|acl|aclnn)/.+
    | (adv_api|basic_api|lib)/.+ | kernel_(operator\w*|utils|tiling|common|log|type|tensor|tpipe)\.h
    | log/(log|error_code)\.h | securec\.h | base/(err_msg|alog_pub)\.h | (toolchain/)?slog\.h
    | (op_host/)?util/(math_util|platform_util|shape_util|const_util|fp16|bfloat16|opbase_export)\.h
    | (op_host/)?infershape_(elewise|broadcast|reduce)_util\.h | op_host/tiling_base_(class|util)\.h
    | op_kernel/(math|platform)_util\.h
    """,
    re.VERBOSE,
)
_OUT_OF_SCOPE = re.compile(r"atvoss/|matmul|matrix/|_mm_intf|fixpipe")

# The rest of the stand-in is included before the source. These parts have names that could clash.
_OPTIONAL_PARTS = {
    "slog.h": "host/slog.hpp",
    "alog_pub.h": "host/slog.hpp",
    "acl_rt.h": "host/acl.hpp",
    "acl.h": "host/acl.hpp",
}


def write_vendor_headers(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if not _PATHS.fullmatch(name) or _OUT_OF_SCOPE.search(name) or ".." in name:
            continue
        is_for_kernel = re.fullmatch(r"(op_common/)?op_kernel/.*", name)
        part = "device/base.hpp" if is_for_kernel else _OPTIONAL_PARTS.get(Path(name).name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'#include "tilery_cann/{part}"\n' if part else "")
