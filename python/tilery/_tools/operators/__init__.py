"""Each operator as the tools see it. A module here holds one `OPERATOR`, and is listed nowhere."""

import importlib
import pkgutil

from tilery._tools.operators._record import Operator

OPERATORS: dict[str, Operator] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").OPERATOR
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}

COMMANDS = {name: command for op in OPERATORS.values() for name, command in op.commands.items()}

VENDORS = {name: op.vendor for name, op in OPERATORS.items() if op.vendor}
