"""Makes one sentence of a page of compiler errors."""

import re
from pathlib import Path

from tilery._tools.emulate.errors import BuildError

_OUT_OF_SCOPE = {
    "the atvoss templates": r"atvoss/[\w/.]*",
    "register-level calls": r"\b(?:MicroAPI|RegTensor|MaskReg|MutexID|Reg(?=::|' has)|__VEC_SCOPE__"
    r"|__simd_(?:vf|callee)__|__local_mem__|c_api/)",
    "the compiler's raw intrinsics": r"(?<=')(?:Order_t|get_para_base|DataCopy\w+Impl|vconv_\w+"
    r"|copy_\w+_to_\w+|set_(?:vector_mask|mask_\w+|atomic_\w+)|vector_dup|dcci"
    r"|v(?:cg?)?(?:add|sub|mul|div|max|min)s?)(?=')",
    "SIMT": r"\b(?:simt_api/|__simt_(?:vf|callee)__|Simt\b|LAUNCH_BOUND|__launch_bounds__)",
    "the cube unit": r"\b(?:[\w/]*matmul[\w/]*\.h|kernel_operator_(?:mm|fixpipe)_intf\.h|Matmul\w*"
    r"|MultiCoreMatmulTiling|Mmad|LoadData\w*|Fixpipe\w*|REGIST_MATMUL_OBJ|CrossCore\w+Flag)\b",
    "a query of the vendor's library": r"\bGet\w*Tmp(?:Buffer)?(?:Factor)?Size\w*"
    r"|\b\w*SoftMax\w*Tiling\w*|\bTopKTilingFunc",
    "collectives": r"\b(?:Mc2CcTilingConfig|Hccl\w*)",
    "a JSON library": r"nlohmann/json\.hpp",
}
_ERROR = re.compile(r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)(?:\n *\d+ \|(.*))?", re.M)
_MAX_LETTERS = 300


def short_path(path: Path | str, folder: Path) -> str:
    """From the operator's folder, for a file that is in it."""
    real = Path(path).resolve()
    return str(real.relative_to(folder) if real.is_relative_to(folder) else real)


def explain(output: str, folder: Path) -> BuildError:
    errors = _ERROR.findall(output)
    if not errors:
        return BuildError(f"emulate: the build failed: {output.strip()[-_MAX_LETTERS:]}")
    for path, line, message, code in errors:
        for what, pattern in _OUT_OF_SCOPE.items():
            if found := re.search(pattern, f"{message} {code}"):
                place = f"{short_path(path, folder)}:{line}"
                return BuildError(f"emulate: out of scope: {place} uses {what} ({found[0]})")

    path, line, message, _ = errors[0]
    hint = ""
    if "No such file" in message:
        hint = "; name its folder with -I"
    elif re.search("not (been )?declared|member|no matching|does not name|no arguments", message):
        hint = "; if this is CANN's, the stand-in lacks it"
    place = f"{short_path(path, folder)}:{line}"
    return BuildError(f"emulate: {place} does not compile: {message[:_MAX_LETTERS]}{hint}")
