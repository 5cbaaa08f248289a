"""The compiler keeps crates apart. Within these, a module imports only those after it.

A method called without naming its module is not seen.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

ORDER = {
    "engine": "login engine session govern command",
    "engine/executor": "explain cluster resources planner pipeline operators row_order",
    "engine/sources": "copy history replication federation scan",
    "storage": """
        upkeep transaction portable warehouse
        write external own_folder iceberg registry turn_queues locks catalog
        journal store postgres_replication postgres network spill export disposal memory
        metadata pointer distinct prune value schema error
    """,
}


def paths_after(prefix, file):
    """The paths that follow `prefix` in a file's code, with `a::{b, c}` as `a::b` and `a::c`."""
    code = re.sub(r"(?m)^\s*//.*", "", file.read_text())
    for found in re.finditer(prefix + r"([\w:]*)(?:(?<=::)\{([^;]*)\};)?", code):
        names = re.sub(r"::\{[^{}]*\}", "", found[2] or "").strip(", \n").split(",")
        yield from (found[1] + name.strip() for name in names)


def imports(crate):
    """Each file, its module, and a path that it names, with what `lib.rs` exports traced to its module."""
    source = ROOT / crate / "src"
    exported = {re.split("::| as ", path)[-1]: path for path in paths_after("pub use ", source / "lib.rs")}
    for file in source.rglob("*.rs"):
        name = file.relative_to(source)
        depth = len(name.parts) - (name.name == "mod.rs")
        for path in paths_after(rf"(?<![\w:])(?:crate::|(?:super::){{{depth}}}(?!\*|super))", file):
            yield name.as_posix(), name.parts[0].removesuffix(".rs"), exported.get(re.split("::| as ", path)[0], path)


@pytest.mark.parametrize("crate", ORDER)
def test_every_module_has_a_place(crate):
    modules = re.findall(r"(?m)^(?:pub\S* )?mod (\w+);", (ROOT / crate / "src/lib.rs").read_text())
    assert sorted(modules) == sorted(ORDER[crate].split())


@pytest.mark.parametrize("crate", ORDER)
def test_imports_point_down(crate):
    order = ORDER[crate].split()
    upward = {(file, path) for file, own, path in imports(crate) if path.split("::")[0] in order[: order.index(own)]}
    assert not upward
