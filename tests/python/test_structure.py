"""What the docs say of the tree."""

import re

from support import ROOT


def test_each_folder_uses_only_those_above_it():
    rooms = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert sorted(rooms) == sorted(path.name for path in (ROOT / "src").iterdir())
    for index, room in enumerate(rooms):
        for path in filter(lambda path: path.is_file(), (ROOT / "src" / room).rglob("*")):
            used = set(re.findall(r'#include "(\w+)/', path.read_text()))
            assert used <= {"noria", *rooms[: index + 1]}, path


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|^    .*?$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert heading in [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ], page
