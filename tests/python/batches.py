"""Runs `noria batch`."""

import json
import subprocess

from typer.testing import CliRunner

from noria.cli import app
from support import NORIA

SAMPLED = ["--temperature", 1, "--max-tokens", 12]


def batch(*arguments, status=0):
    """In this process. Returns the summary."""
    done = CliRunner().invoke(app, ["batch", *map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return json.loads(done.stdout)


def start_batch(*arguments, **options):
    return subprocess.Popen([*NORIA, "batch", *map(str, arguments)], **options)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def numbered(path, count):
    """Their answers end at different times."""
    return write_rows(
        path, ({"prompt": f"Row {row}", "max_tokens": 1 + row * 7 % 40} for row in range(count))
    )


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
