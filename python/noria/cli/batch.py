import codecs
import json
import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from noria._core import NoriaError
from noria.cli import options
from noria.compression import prepare
from noria.files import read_json
from noria.locate import public_name
from noria.printable import printable
from noria.settings import EngineSettings, GenerationOptions
from noria.speed import describe_rate
from noria.status import describe_time

if TYPE_CHECKING:
    from noria.batch.job import Summary

SOME_ROWS_FAILED = 3


@options.shared()
def batch(
    model: options.Model,
    source: Annotated[
        Path | None, Argument(metavar="INPUT", help="JSON Lines, CSV, or text with a prompt on each line.")
    ] = None,
    output: Annotated[Path | None, Argument(metavar="OUTPUT", help="JSON Lines, or a .csv file.")] = None,
    template: Annotated[
        str | None, Option(metavar="TEXT", help='Makes each prompt of a row\'s fields: "Label this: {text}".')
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The input's, such as cp1252. Default: UTF-8.")
    ] = None,
    json_schema: Annotated[
        Path | None, Option(metavar="FILE", help="Every answer is JSON that fits this.")
    ] = None,
    choices: Annotated[
        str | None, Option(metavar="A,B,C", help="Give the likeliest of these labels.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Answer only the first rows, show them, and estimate the rest."),
    ] = None,
    restart: Annotated[bool, Option("--restart", help="Discard what this output's job has done.")] = False,
    watch: Annotated[
        Path | None,
        Option(metavar="DIR", help="In place of INPUT and OUTPUT, take files as they are dropped there."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; local starts one.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N", min=1, max=4096, help="Engines on the cluster. Default: one a node; two if local."
        ),
    ] = None,
    *,
    settings: EngineSettings,
    generation: GenerationOptions,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Answer a file of prompts. After any interruption, the same command goes on."""
    if (source or limit or restart) if watch else output is None:
        raise BadParameter("give INPUT and OUTPUT, or --watch DIR without them, --limit and --restart")
    if workers and not ray:
        raise BadParameter("--workers needs --ray")
    if choices is not None and (json_schema or generation.get("think")):
        raise BadParameter("--choices cannot go with --json-schema or --think on")

    from noria.batch.answering import OWN_BYTES
    from noria.batch.choices import parse_choices
    from noria.batch.job import Order, Runner
    from noria.batch.source import Source
    from noria.batch.template import Template
    from noria.batch.watch import Watcher
    from noria.batch.workers import OwnEngine, Workers

    if json_schema:
        if not json_schema.is_file():
            raise NoriaError(f"there is no file {json_schema}")
        schema = read_json(json_schema)
        # As a schema, OpenAI's wrappers would allow anything.
        schema = schema.get("json_schema", schema)
        generation["json_schema"] = schema.get("schema", schema) if isinstance(schema, dict) else schema
    if template is not None:
        Template(template)  # A worker would take this for each file's fault.
    encoding = _text_encoding(encoding)
    order = Order(
        public_name(model),
        settings,
        generation,
        template,
        encoding,
        None if choices is None else parse_choices(choices),
    )
    rows = Source(source, template, encoding) if source else None

    def show_progress(_: object) -> None:
        if runner.progress:
            runner.progress.show()

    with ExitStack() as stack:
        engines: Workers = OwnEngine(
            settings,
            lambda: prepare(model, settings, ask=not yes, for_text=True),
            lambda folder: options.open_model(folder, settings, show_progress, OWN_BYTES),
        )
        if ray:
            from noria.batch.cluster import open_cluster

            engines = stack.enter_context(open_cluster(ray, model, settings, workers))
        runner = Runner(order, engines)
        if watch:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            watcher = Watcher(watch, runner, lambda path: Source(path, template, encoding))
            _say(f"watching {watch}, with the model {engines.mark.digest:.12}")
            for path, outcome in watcher.outcomes():
                _say(f"{path.name}: {outcome if isinstance(outcome, NoriaError) else _describe(outcome)}")
        assert rows and output
        summary = runner.run(rows, output, limit, restart)
    for line in [json.dumps(asdict(summary))] if as_json else map(printable, summary.previews):
        print(line)
    for line in (*summary.first_errors, _describe(summary)):
        _say(line)
    if summary.errors:
        sys.exit(SOME_ROWS_FAILED)


def _say(text: str) -> None:
    print(f"noria: {printable(text)}", file=sys.stderr, flush=True)


def _text_encoding(name: str | None) -> str | None:
    try:
        return name and "".encode(name).decode(name) + codecs.lookup(name).name
    except (LookupError, ValueError):
        raise NoriaError(
            f"{name!r} is not a text encoding; try one such as cp1252, gbk or shift_jis"
        ) from None


def _describe(summary: "Summary") -> str:
    text = f"{summary.rows} of {summary.input_rows} rows are done: "
    text += f"{summary.errors} with errors, {summary.cut_short} cut short."
    if summary.new_rows:
        text += f" {summary.new_rows} took {describe_time(summary.seconds)},"
        text += f" at {describe_rate(summary.tokens_per_s)}."
    if summary.seconds_left is not None:
        text += f" The whole job will take about {describe_time(summary.seconds + summary.seconds_left)}."
    return text
