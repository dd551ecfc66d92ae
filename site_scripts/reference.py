"""The API reference: each module's prose from its notebook, and its public signatures from the export."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pages import directives, prose, split_heading

PARTS = {
    "commands": "Settings, options, errors and the command line",
    "data": "From folders and manifests to batches",
    "layers": "The backbone, and the papers' modules",
    "models": "The six methods",
    "training": "From a model and data to a run folder",
    "analysis": "Using a run, and timing the code",
    "studies": "Experiments, statistics and claims",
    "teaching": "Exercises, grading, controls and diagrams",
}


def module_of(notebook: Any) -> str:
    """The module that a notebook exports, such as `layers.aof`, or nothing."""
    marks = (directives(cell) for cell in notebook.cells if cell.cell_type == "code")
    return next((mark["default_exp"] for mark in marks if "default_exp" in mark), "")


def part_of(module: str) -> str:
    """The reference page that a module is on."""
    return module.split(".")[0] if "." in module else "commands"


def _signature(node: ast.FunctionDef, owner: str = "") -> str:
    arguments = [part for part in _arguments(node.args) if part not in ("self", "cls")]
    name = owner if node.name == "__init__" else f"{owner}.{node.name}".lstrip(".")
    result = "" if node.returns is None or node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    if "property" in map(ast.unparse, node.decorator_list):
        return name + result
    line = f"{name}({', '.join(arguments)}){result}"
    return line if len(line) <= 80 else "".join([f"{name}(\n", *(f"    {a},\n" for a in arguments), f"){result}"])


def _arguments(given: ast.arguments) -> Iterator[str]:
    def text(argument: ast.arg) -> str:
        kind = argument.annotation
        if isinstance(kind, ast.Subscript) and ast.unparse(kind.value) == "Annotated":
            kind = kind.slice.elts[0] if isinstance(kind.slice, ast.Tuple) else kind
        return argument.arg + (f": {ast.unparse(kind)}" if kind else "")

    named = [*given.posonlyargs, *given.args]
    defaults = [""] * (len(named) - len(given.defaults)) + [f" = {ast.unparse(value)}" for value in given.defaults]
    yield from (text(argument) + default for argument, default in zip(named, defaults, strict=True))
    yield from (stars + text(rest) for stars, rest in (("*", given.vararg), ("**", given.kwarg)) if rest)


def _entries(source: str) -> Iterator[tuple[str, str]]:
    """The signature and docstring of everything public."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield _signature(node), ast.get_docstring(node) or ""
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
            fields = [f"\n    {ast.unparse(part)}" for part in node.body if isinstance(part, ast.AnnAssign)]
            if "__init__" in methods:
                head = _signature(methods["__init__"], node.name)
            else:
                head = node.name + "".join(fields if len(fields) < 12 else [])
            yield f"class {head}", ast.get_docstring(node) or ""
            for name, method in methods.items():
                if not name.startswith("_") and (about := ast.get_docstring(method)):
                    yield _signature(method, node.name), about


def section(notebook: Any, name: Path, package: Path) -> str:
    """The reference for the module of the notebook `name`."""
    module = module_of(notebook)
    title, subtitle, rest = split_heading(notebook.cells[0].source)
    texts = [f"Derived in [{title}](../{name.as_posix()})."]
    if name.parent.name == "library":
        texts = [f"{subtitle}.", rest, *(cell.source for cell in notebook.cells[1:] if cell.cell_type == "markdown")]
    source = (package / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    entries = [f"::: entry\n```python\n{head}\n```\n\n{about}\n:::" for head, about in _entries(source)]
    heading = f"## {module} {{#{module.replace('.', '-')}}}"
    return "\n\n".join([heading, *(prose(text).replace("## ", "### ") for text in texts), *entries])
