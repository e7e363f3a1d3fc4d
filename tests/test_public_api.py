"""The public API is frozen in `public_api.txt`. After a deliberate change: `python -m tests.test_public_api`."""

import inspect
import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel

import rowan_temporal
import rowan_temporal.testing

FROZEN = Path(__file__).with_name("public_api.txt")


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        parameter.replace(
            annotation=parameter.empty, default=parameter.empty if parameter.default is parameter.empty else ...
        )
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "…")


def describe(name, value):
    if inspect.isfunction(value):
        yield name + parameters(value)
    elif inspect.isclass(value) and issubclass(value, BaseModel):
        yield f"{name}: {', '.join(value.model_fields)}"
    elif inspect.isclass(value):
        yield name + (
            parameters(value.__init__)
            if inspect.isfunction(value.__init__) and "Protocol" not in str(value.__bases__)
            else ""
        )
        owners = [owner for owner in value.__mro__ if owner.__module__.startswith("rowan_temporal")]
        for member in sorted({member for owner in owners for member in vars(owner) if not member.startswith("_")}):
            found = getattr(value, member)
            yield f"{name}.{member}" + (
                parameters(found) if inspect.isfunction(found) or inspect.ismethod(found) else ""
            )
    else:
        yield name


def public_api():
    modules = {"": rowan_temporal, "testing.": rowan_temporal.testing}
    names = [
        (prefix + name, getattr(module, name)) for prefix, module in modules.items() for name in sorted(module.__all__)
    ]
    return "".join(f"{line}\n" for name, value in names for line in describe(name, value))


def test_the_public_api_is_as_frozen():
    assert public_api() == FROZEN.read_text()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, rowan_temporal; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"temporalio", "sqlalchemy", "pydantic", "openai", "anthropic"} & set(loaded)


if __name__ == "__main__":
    FROZEN.write_text(public_api())
