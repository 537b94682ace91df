"""MkDocs hooks. They add the reference, and the pages that come from outside docs/."""

import re
from pathlib import Path

from mkdocs.structure.files import File
from reference_page import reference

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    pages = {
        name: (ROOT / source).read_text().replace("](docs/", "](")
        for name, source in (("index.md", "README.md"), ("CHANGELOG.md", "CHANGELOG.md"))
    }
    for path in sorted(ROOT.glob("examples/*.py")):
        listing = f"```python\n{path.read_text()}```"
        pages[f"examples/{path.stem}.md"] = f"# examples/{path.name}\n\n{listing}\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    if "<!-- reference -->" in markdown:
        markdown = markdown.replace("<!-- reference -->", reference())
    return re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)
