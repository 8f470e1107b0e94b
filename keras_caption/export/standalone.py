"""Making `caption.py`: `runtime.py` as one script that runs without this package.

Users copy that one file into their services, read it and edit it, so it cannot be a zip archive or
a package. And it must turn and resize a photo exactly as training did, so it takes those functions
from `images`. A second copy of them, kept by hand, would drift apart without an error.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import re
from collections.abc import Container, Iterable, Iterator

from keras_caption.export import runtime

_PACKAGE = "keras_caption."


@functools.cache
def script() -> str:
    """The runtime's source, with the definitions that it needs in place of our own imports."""
    source = inspect.getsource(runtime)
    lines = source.splitlines(keepends=True)
    ours = [node for node in ast.parse(source).body if _is_our_import(node)]
    names = [name for node in ours for name in _bound_names(node)]
    needed = dict.fromkeys(_definitions(runtime.__name__, names, set()))
    imports = [text for text in needed if text.startswith(("import ", "from "))]
    others = [f"\n\n{text}" for text in needed if text not in imports]
    lines[ours[0].lineno - 1 : ours[-1].end_lineno] = [
        *sorted(set(imports) - set(lines)),
        *others,
        "\n",
    ]
    return "".join(lines)


def _definitions(module: str, names: Iterable[str], seen: set[tuple[str, str]]) -> Iterator[str]:
    """The source of each of a module's names, after that of the names which it uses."""
    source = inspect.getsource(importlib.import_module(module))
    statements = {name: node for node in ast.parse(source).body for name in _bound_names(node)}
    for name in names:
        if name not in statements or (module, name) in seen:
            continue
        seen.add((module, name))
        node = statements[name]
        if isinstance(node, ast.ImportFrom) and _is_our_import(node):
            yield from _definitions(str(node.module), [name], seen)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield f"{ast.unparse(node)}\n"
        else:
            used = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
            yield from _definitions(module, used, seen)
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            text = "".join(source.splitlines(keepends=True)[first - 1 : node.end_lineno])
            yield _with_own_private_names(text, module, statements)


def _with_own_private_names(text: str, module: str, names: Container[str]) -> str:
    """Two modules may use one private name, so `_resize` in `pixels` becomes `_pixels_resize`."""
    prefix = f"_{module.rpartition('.')[2]}"
    return re.sub(r"(?<![.\w])_\w+", lambda m: prefix + m[0] if m[0] in names else m[0], text)


def _bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
    names = (each for target in targets for each in getattr(target, "elts", [target]))
    return [name.id for name in names if isinstance(name, ast.Name)]


def _is_our_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and str(node.module).startswith(_PACKAGE)
