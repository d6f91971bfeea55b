"""Fail if the package uses a private name outside the folder that defines it.

python -m tests.private_names
"""

import ast
import sys
from collections import defaultdict
from pathlib import Path

# The methods of a named tuple, and those by which Jupyter shows an object.
FOREIGN = {"_replace", "_asdict", "_fields", "_repr_html_"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in FOREIGN


def defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self" | "new"), name, ast.Store()) | ast.keyword(name):
                yield name
            case ast.Constant(str() as name):  # as in vars(self)["_name"] = value
                yield name


def faults(package):
    trees = {path: ast.parse(path.read_bytes()) for path in sorted(package.rglob("*.py"))}
    names = defaultdict(set)
    for path, tree in trees.items():
        names[path.parent] |= {path.stem, *defined(tree)}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                if is_private(node.attr) and node.attr not in names[path.parent]:
                    yield f"{path}:{node.lineno}: {node.attr}"
            elif isinstance(node, ast.ImportFrom) and node.module.startswith(f"{package.name}."):
                for alias in node.names:
                    # The package's private folders, such as _base, belong to all of it.
                    _, folder, *rest = *node.module.split("."), alias.name
                    if any(map(is_private, rest)) and path.parent != package / folder:
                        yield f"{path}:{node.lineno}: {node.module}.{alias.name}"


if __name__ == "__main__":
    found = list(faults(Path("emtheory")))
    sys.exit("\n".join(["Private names, used outside their folders:", *found]) if found else 0)
