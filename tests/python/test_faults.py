"""Fails each command's nth call of each kind, or kills it there. See docs/faults.md."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import sys
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

from batches import lines_in, write_rows
from compressed import digests
from mock_hub import MockHub
from noria.session_file import SessionFile
from trials import CALLS, NO_FAULT, Fault, forking

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")

# For each command, kind of call and action: a number of trials, or "all".
TRIALS = os.environ.get("NORIA_FAULTS", "1")
SEED = os.environ.get("NORIA_FAULTS_SEED", "0")
CHOSEN_CALLS = os.environ.get("NORIA_FAULTS_CALLS", ",".join(CALLS)).split(",")

CAUSES = {
    "open": "Too many open files|unable to open|disk I/O error|readonly database",
    "write": "No space left|disk is full|disk I/O error",
    "map": "Cannot allocate memory",
    "allocation": "ran out of memory",
    "thread": "Resource temporarily unavailable",
}
ON_FILES = CALLS[:6]
CHANGING_FILES = CALLS[2:6]
SMALL = ["--threads", 2, "--memory", "600M"]
SAMPLED = [*SMALL, "--temperature", 1, "--seed", 1, "--max-tokens", 5]


def set_writable(folder, is_writable):
    for path in [folder, *folder.iterdir()]:
        path.chmod((0o555 if path.is_dir() else 0o444) | (0o200 if is_writable else 0))


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


@pytest.fixture(scope="module")
def place(wide, with_fault, tmp_path_factory):
    """Every path has a space and Chinese in it, and the model is read-only."""
    root = tmp_path_factory.mktemp("faults") / "故障 试验"
    model, work = shutil.copytree(wide, root / "只读 模型"), root / "工作 目录"
    set_writable(model, False)
    hub = MockHub(wide)
    environment = with_fault("") | {
        "NORIA_CACHE": str(work / "缓存 一"),
        "HF_HOME": str(work / "缓存 二"),
        "HF_HUB_CACHE": str(work / "缓存 二" / "hub"),
        "HF_ENDPOINT": hub.url,
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
    }
    with forking(root, environment) as run:
        yield SimpleNamespace(root=root, model=model, work=work, hub=hub, run=run)
    hub.shutdown()
    hub.server_close()
    set_writable(model, True)


class Command:
    def __init__(self, place):
        self.place, self.model, self.work = place, place.model, place.work

    def prepare(self):
        """Makes the files that every trial starts with."""

    def run(self, fault=NO_FAULT):
        return self.place.run(self.arguments(), fault)

    def result(self, done):
        return done.stdout

    def finish(self):
        """Runs it again after a fault, and checks that this keeps what was finished."""
        return succeeded(self.run())


def succeeded(done):
    assert done.returncode == 0 and "Traceback" not in done.stderr, repr(done.stderr[-400:])
    return done


class Run(Command):
    def arguments(self):
        return ["run", self.model, "你好", *SAMPLED]


class Plan(Command):
    def arguments(self):
        return ["plan", self.model, *SMALL, "--json"]

    def result(self, done):
        plan = json.loads(done.stdout)
        return [plan[name] for name in ("parameters", "weight_bytes", "minimum_memory_bytes")]


class Chat(Command):
    QUESTIONS = ("One", "Two", "Three")

    def prepare(self):
        self.file = self.work / "对话 1"
        succeeded(self.ask(self.QUESTIONS[:1]))

    def ask(self, questions, fault=NO_FAULT):
        arguments = ["chat", self.model, "--session", self.file, *SAMPLED]
        return self.place.run(arguments, fault, stdin="\n".join(questions))

    def run(self, fault=NO_FAULT):
        return self.ask(self.QUESTIONS[1:], fault)

    def result(self, done):
        with closing(SessionFile(self.file)) as saved:
            return saved.messages, sorted(path.name for path in self.work.iterdir() if path.is_file())

    def finish(self):
        turns = len(self.result(None)[0]) // 2
        assert turns >= 1
        return succeeded(self.ask(self.QUESTIONS[turns:]))


class Batch(Command):
    ROWS = 4

    def prepare(self):
        rows = [{"prompt": f"Row {row}", "max_tokens": 1 + row} for row in range(self.ROWS)]
        self.input, self.output = write_rows(self.work / "问题 1.jsonl", rows), self.work / "回答 1.jsonl"

    def arguments(self):
        return ["batch", self.model, self.input, self.output, *SAMPLED, "--json"]

    def result(self, done):
        return self.output.read_bytes()

    def finish(self):
        finished = lines_in(self.output)
        done = super().finish()
        assert json.loads(done.stdout)["new_rows"] <= self.ROWS - finished
        return done


class ResumedBatch(Batch):
    def prepare(self):
        super().prepare()
        succeeded(self.place.run([*self.arguments(), "--limit", 2]))

    def finish(self):
        assert lines_in(self.output) >= 2
        return super().finish()


class Compress(Command):
    def prepare(self):
        self.source, self.copy = shutil.copytree(self.model, self.work / "原件 1"), self.work / "副本 1"
        set_writable(self.source, True)

    def arguments(self):
        return ["compress", self.source, "--to", "8bit", "--out", self.copy, "--delete-original", *SMALL]

    def result(self, done):
        return digests(self.copy), contents(self.source)

    def finish(self):
        record = self.copy / "noria-copy.json"
        noted = json.loads(record.read_text())["sizes"] if record.exists() else {}
        shards = [self.copy / name for name in noted if name.endswith(".safetensors")]
        written = [path.stat().st_mtime_ns for path in shards]
        done = super().finish()
        assert [path.stat().st_mtime_ns for path in shards] == written
        return done


class CacheRemove(Command):
    def prepare(self):
        succeeded(self.place.run(["compress", self.model, "--to", "8bit", *SMALL]))

    def arguments(self):
        return ["cache", "remove", self.model]

    def result(self, done):
        return [path.name for path in self.work.rglob("*") if path.is_file() and path.stat().st_size]

    def finish(self):
        return super().finish() if self.result(None) else None


class Compare(Command):
    def prepare(self):
        self.prompts, self.page = self.work / "提示 1.txt", self.work / "对比 1.html"
        self.prompts.write_text("One\nTwo\n")
        for level in ("8bit", "4bit"):
            succeeded(self.place.run(["compress", self.model, "--to", level, *SMALL]))

    def arguments(self):
        # The context keeps the timed answers short.
        limits = ["--max-tokens", 2, "--context", 12, "--raw"]
        return ["compare", self.model, self.prompts, "--out", self.page, *limits, *SMALL, "--json"]

    def run(self, fault=NO_FAULT):
        self.last = super().run(fault)
        return self.last

    def result(self, done):
        assert "</html>" in self.page.read_text()
        return re.sub(r'"(tokens_per_s|speedup)": [^,}]+', "", done.stdout)

    def finish(self):
        answered = re.findall(r"(\w+): scoring", self.last.stderr)
        done = super().finish()
        assert not any(f"{level}: answering" in done.stderr for level in answered)
        return done


class Train(Command):
    def prepare(self):
        rows = [{"prompt": f"{a} and 1", "completion": f"make {a + 1}"} for a in range(6)]
        self.data, self.out = write_rows(self.work / "数据 1.jsonl", rows), self.work / "微调 1"

    def arguments(self):
        steps = ["--steps", 3, "--batch-size", 2, "--validation", 0.2, "--checkpoint-minutes", 0]
        shape = ["--rank", 2, "--targets", "q_proj", "--lr", 0.01]
        return ["train", self.model, self.data, "--out", self.out, *steps, *shape, *SMALL]

    def result(self, done):
        log = re.sub(r'"seconds": [^,}]+', "", (self.out / "log.jsonl").read_text())
        return done.stdout, log, (self.out / "adapter_model.safetensors").read_bytes()

    def latest_step(self):
        return max((int(path.name.partition("-")[2]) for path in self.out.glob("checkpoint-*")), default=0)

    def finish(self):
        step = self.latest_step()
        done = super().finish()
        assert not step or f"Resuming after step {step} " in done.stderr
        return done


class ResumedTrain(Train):
    def prepare(self):
        super().prepare()
        self.place.run(self.arguments(), Fault("rename", 1, "kills"), only=self.out / "checkpoint-3")
        assert self.latest_step() == 2

    def run(self, fault=NO_FAULT):
        done = super().run(fault)
        assert "after step 1 " not in done.stderr and self.latest_step() >= 2, done.stderr
        return done


class Download(Command):
    def arguments(self):
        return ["run", "org/model", "Hi", *SAMPLED]

    def snapshot(self):
        return self.work.glob("*/hub/models--org--model/snapshots/*/*")

    def result(self, done):
        return done.stdout, {
            path.name: hashlib.sha256(path.read_bytes()).digest() for path in self.snapshot()
        }

    def finish(self):
        blobs = {path.name for path in self.work.glob("*/hub/models--org--model/blobs/*")}
        fetched = {name for name, digest in contents(self.model).items() if digest in blobs}
        self.place.hub.sent.clear()
        done = super().finish()
        assert not fetched & self.place.hub.sent.keys()
        return done


class Serve(Command):
    """The same server must answer the next request rightly. It keeps no file for a kill to harm."""

    def run(self, fault=NO_FAULT):
        body = {"prompt": "A prompt that is long enough to be kept. " * 2}
        done = self.place.run(["serve", self.model, "--port", 0, *SAMPLED], fault, requests=[body] * 2)
        if (fault.call, done.returncode) == ("allocation", 1):  # nanobind's conversions cannot throw.
            self.next = self.run()
            return done
        succeeded(done)
        (status, first), (next_status, second) = map(json.loads, done.stdout.splitlines())
        assert next_status == 200, second
        self.next = SimpleNamespace(stdout=second)
        if status == 200:
            assert self.result(SimpleNamespace(stdout=first)) == self.result(self.next)
            done.stdout = first
        else:
            assert status >= 500, first
            done.returncode, done.stderr = 1, f"noria: {json.loads(first)['error']['message']}"
        return done

    def result(self, done):
        return json.loads(done.stdout)["choices"]

    def finish(self):
        return self.next


def chosen_faults(name, counts):
    for call in CHOSEN_CALLS:
        # A kill anywhere else leaves the same files as one at the next of these calls.
        actions = ["fails once", *(["keeps failing", "kills"] if call in CHANGING_FILES else [])]
        for action in actions + (["keeps failing"] if call == "read" else []):
            numbers = range(1, counts[call] + 1)
            # Few allocations are fatal, so a sample misses them. The quickest command fails them all.
            if TRIALS != "all" and (name, call) != ("Plan", "allocation"):
                sampler = random.Random(f"{SEED} {name} {call} {action}")
                numbers = sorted(sampler.sample(numbers, min(int(TRIALS), len(numbers))))
            yield from (Fault(call, nth, action) for nth in numbers)


def check_error(done, fault, root):
    assert done.returncode == 1 and "Traceback" not in done.stderr, (
        f"{done.returncode}: {done.stderr[-300:]!r}"
    )
    messages = [line for line in done.stderr.splitlines() if line.startswith("noria: ")]
    assert messages and re.search(CAUSES.get(fault.call, "Input/output error|disk I/O"), messages[-1]), (
        messages
    )
    assert fault.call not in ON_FILES or re.search(f"{root.name}|org/model|standard output", messages[-1]), (
        messages
    )


def start_afresh(work, start=None):
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(start, work) if start else work.mkdir()


@pytest.mark.parametrize(
    "kind",
    [
        Run,
        Plan,
        Chat,
        Batch,
        ResumedBatch,
        Compress,
        CacheRemove,
        Compare,
        Train,
        ResumedTrain,
        Download,
        Serve,
    ],
)
def test_a_fault_at_any_call_loses_nothing(kind, place, tmp_path):
    command = kind(place)
    start_afresh(place.work)
    command.prepare()
    start = shutil.copytree(place.work, tmp_path / "start")
    clean = succeeded(command.run())
    expected = command.result(clean)
    recovered, failures, errors = [], [], 0
    faults = list(chosen_faults(kind.__name__, clean.counts))
    for fault in faults:
        start_afresh(place.work, start)
        try:
            done = command.run(fault)
            if done.returncode == 0:
                assert command.result(done) == expected, f"a wrong result, after {done.stderr!r:.400}"
                continue
            errors += 1
            if (fault.action, done.returncode) != ("kills", -signal.SIGKILL):
                check_error(done, fault, place.root)
            if kind is Serve or (left := contents(place.work)) not in recovered:
                assert command.result(command.finish()) == expected, (
                    f"a wrong rerun, after {done.stderr!r:.400}"
                )
                recovered += [] if kind is Serve else [left]
        except AssertionError as error:
            failures.append(f"{fault}: {error}".partition("\nassert")[0].replace(str(place.root), ""))
    print(f"{kind.__name__}: {len(faults)} trials, of which {errors} stopped it; calls: {clean.counts}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert errors or "NORIA_FAULTS_CALLS" in os.environ


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [(ResumedBatch, "*.job"), (ResumedTrain, "*/checkpoint-2/state.json"), (ResumedTrain, "*/training.json")],
)
def test_a_failed_read_is_never_taken_for_damage(kind, pattern, place):
    command = kind(place)
    start_afresh(place.work)
    command.prepare()
    [path] = place.work.glob(pattern)
    for nth in count(1):
        done = place.run(command.arguments(), fault := Fault("read", nth, "fails once"), only=path)
        assert not re.search("damaged|move it away|--restart", done.stderr), done.stderr
        if done.counts["read"] < nth:
            break
        if done.returncode:
            check_error(done, fault, place.root)
    assert nth > 1
