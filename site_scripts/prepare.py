"""Turn `nbs/` into Quarto's input in `_proc/`. `make docs` runs this, then Quarto, then `verify.py`."""

import re
import shutil
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from pages import front_matter, page
from reference import PARTS, module_of, part_of, section

ROOT = Path(__file__).resolve().parent.parent
NBS, OUT = ROOT / "nbs", ROOT / "_proc"


def shows_records(notebook: Any, name: Path) -> bool:
    """Whether a page only reads `results/`. Such pages are run afresh, so that new records need no editing."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return bool(code) if name.parent.name == "manual" else any('scale = "published"' in text for text in code)


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    shutil.copytree(NBS, OUT, ignore=shutil.ignore_patterns("*.ipynb", "library", ".*"))
    for file in (ROOT / "_quarto.yml", ROOT / "site_scripts/site.css"):
        shutil.copy(file, OUT)
    notebooks = {
        path.relative_to(NBS): nbformat.read(path, 4) for path in (NBS / "index.ipynb", *NBS.glob("[!.]*/*.ipynb"))
    }
    modules = {name: module for name, notebook in notebooks.items() if (module := module_of(notebook))}
    homes = {name.stem: module for name, module in modules.items() if name.parent.name == "library"}

    def write(path: Path, text: str) -> None:
        def to_reference(link: re.Match[str]) -> str:
            return f"](../reference/{part_of(homes[link[1]])}.qmd#{homes[link[1]].replace('.', '-')})"

        folder = r"(?:\.\./library/)" + "?" * (path.parent.name == "reference")  # there, bare names are neighbours
        path.parent.mkdir(exist_ok=True)
        path.write_text(re.sub(rf"\]\({folder}(\w+)\.qmd\)", to_reference, text), encoding="utf-8")

    for name, notebook in notebooks.items():
        if name.parent.name != "library":
            if shows_records(notebook, name):
                NotebookClient(notebook, resources={"metadata": {"path": NBS / name.parent}}).execute()
            write(path := (OUT / name).with_suffix(".qmd"), page(notebook, path))
    listed = sorted((module, name) for name, module in modules.items() if not module.endswith("_checks"))
    for part, about in PARTS.items():
        sections = [section(notebooks[name], name, ROOT / "fgvc_nb") for mod, name in listed if part_of(mod) == part]
        write(OUT / "reference" / f"{part}.qmd", "\n\n".join([front_matter(part.capitalize(), about), *sections]))

    # A slide that shows a lesson's figure takes its description too.
    lessons = "".join(path.read_text(encoding="utf-8") for path in OUT.glob("lessons/*.qmd"))
    described = dict(re.findall(r"\]\((figures/[^)]+)\)(\{fig-alt=.*\})", lessons))
    for deck in OUT.glob("teaching/slides*.qmd"):
        text = deck.read_text(encoding="utf-8")
        write(deck, re.sub(r"\]\(\.\./lessons/(figures/[^)]+)\)", lambda link: link[0] + described[link[1]], text))


if __name__ == "__main__":
    main()
