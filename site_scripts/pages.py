"""A notebook as a Quarto page, with its figures as files."""

import base64
import json
import re
from pathlib import Path
from typing import Any

_PICTURES = {"image/jpeg": "jpg", "image/png": "png", "image/svg+xml": "svg"}


def directives(cell: Any) -> dict[str, str]:
    """The `#| key: value` lines of a code cell."""
    return {key: value.strip('"') for key, value in re.findall(r"^#\| ([\w-]+):? ?(.*)$", cell.source, re.MULTILINE)}


def front_matter(title: str, subtitle: str) -> str:
    """The head of a page. The title may begin with a number, which Markdown would take for a list."""
    heading = json.dumps(re.sub(r"^(\d+)\.", r"\1\\.", title))
    return f"---\ntitle: {heading}\nsubtitle: {json.dumps(subtitle)}\n---"


def split_heading(text: str) -> tuple[str, str, str]:
    """The title, the quoted line below it, and the rest of a notebook's first cell."""
    title, subtitle, *rest = text.split("\n\n", 2)
    return title.removeprefix("# "), subtitle.removeprefix("> "), "".join(rest)


def _equation(found: re.Match[str]) -> str:
    """A tagged equation with its number beside it, and an anchor for each number that the tag spans."""
    body, tag = found.groups()
    names = [tag]
    if span := re.fullmatch(r"([FM])(\d+)–(\d+)", tag):
        names = [f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1)]
    anchors = "".join(f"[]{{#{name}}}" for name in names if name[0].isalpha())
    return f"::: equation\n$${body}$$\n\n{anchors}({tag})\n:::"


def prose(text: str) -> str:
    """A text cell, with its equations numbered and its links pointing at pages."""
    text = re.sub(r"\$\$(.+?) \\tag\{(.+?)\}\$\$", _equation, text)
    text = re.sub(r"\\tilde (\w)", r"\\overset{\\sim}{\1}", text)  # Chromium misplaces MathML's accent
    return re.sub(r"(\]\([^):]+)\.ipynb", r"\1.qmd", text)


def _output(output: Any, figure: Path, alt: str) -> str:
    data = output.get("data", {})
    for kind, suffix in _PICTURES.items():
        if kind in data:
            (file := figure.with_suffix(f".{suffix}")).parent.mkdir(exist_ok=True)
            file.write_bytes(data[kind].encode() if suffix == "svg" else base64.b64decode(data[kind]))
            return f'![]({file.parent.name}/{file.name}){{fig-alt="{alt}"}}'
    if "text/markdown" in data:
        return prose(data["text/markdown"])
    if "text/html" in data:
        table = re.sub(r"<style.*?</style>", "", data["text/html"], flags=re.DOTALL)
        return f"::: measured\n```{{=html}}\n{table}\n```\n:::"
    return f"::: printed\n```\n{output.get('text', data.get('text/plain', '')).rstrip()}\n```\n:::"


def page(notebook: Any, path: Path) -> str:
    """The page that belongs at `path`. Imports are folded, and `#| echo: false` hides a cell's code."""
    title, subtitle, rest = split_heading(notebook.cells[0].source)
    parts = [front_matter(title, subtitle), prose(rest)]
    for cell in notebook.cells[1:]:
        if cell.cell_type == "markdown":
            parts.append(prose(cell.source))
            continue
        marks, code = directives(cell), re.sub(r"^#\|.*\n?", "", cell.source, flags=re.MULTILINE)
        block = f"```python\n{code}\n```"
        if marks.keys() & {"default_exp", "echo"}:
            pass
        elif re.match(r"(import|from) ", code):
            whose = "The module's imports" if "export" in marks else "Imports"
            parts.append(f"<details><summary>{whose}</summary>\n\n{block}\n\n</details>")
        else:
            parts.append(f"::: exported\n{block}\n:::" if marks.keys() & {"export", "exports"} else block)
        for number, output in enumerate(cell.outputs):
            name = f"{path.stem}-{marks.get('label', cell.id)}{f'-{number}' * ('label' not in marks)}"
            parts.append(_output(output, path.parent / "figures" / name, marks.get("fig-alt", "")))
    return "\n\n".join(parts).replace("```\n:::\n\n::: printed\n```\n", "") + "\n"  # one block for a cell's lines
