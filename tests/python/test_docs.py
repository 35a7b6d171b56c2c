"""The examples in the docs run. In commands, a tiny model takes the place of the one that they name."""

import re
import shlex
import shutil

import pytest

from batches import write_rows
from ggufs import vocabularies
from serving import serving
from support import ROOT, run_noria

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# These need a cluster, or a repository that is only an example.
ELSEWHERE = re.compile("--ray|org/repo")
MODEL_NAME = re.compile(r"MODEL(_FOLDER)?|(HuggingFaceTB|Qwen)/\S+")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (
        line for block in blocks(page, "sh") for line in block.splitlines() if not ELSEWHERE.search(line)
    )
    found = (re.search(r"(?:^|[ /])noria ((?!serve).*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python(smollm, capsys, monkeypatch, tmp_path, page):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    assert ("Hama" if page.name == "training.md" else "Paris") in capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(wide, monkeypatch, tmp_path, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reviews.csv").write_text("text\nFine.\n")
    write_rows(tmp_path / "data.jsonl", [{"text": "Some words."}])
    vocabularies.write_with(tmp_path / "model-Q4_K_M.gguf", vocabularies.pieces())
    (tmp_path / "folder").mkdir()
    shutil.copy("model-Q4_K_M.gguf", "folder")
    for command in commands(page):
        done = run_noria(*(wide if MODEL_NAME.fullmatch(part) else part for part in command), stdin=b"Hi\n")
        assert done.returncode == 0, (command, done.stderr)


def test_the_request_to_the_server(wide):
    _, address, _, body = shlex.split(blocks(ROOT / "docs/server.md", "sh")[0].splitlines()[1])
    with serving(wide) as server:
        reply = server.http.post(
            address.partition("/")[2],
            content=body,
            headers={"Content-Type": "application/x-www-form-urlencoded"},
        )
    assert reply.json()["choices"][0]["message"]["role"] == "assistant"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / name if name else page).read_text()
        headings = (re.sub(r"[^\w -]", "", line).strip() for line in re.findall("^#+ .*", text, re.MULTILINE))
        assert not anchor or anchor in {heading.lower().replace(" ", "-") for heading in headings}, name
