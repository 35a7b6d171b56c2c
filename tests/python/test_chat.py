"""`noria chat`, from a pipe and on a terminal, and the file that it saves."""

import json
import os
import pty
import re
import select
import subprocess
from contextlib import closing, contextmanager

import pytest

from noria import LLM, NoriaError
from noria.session_file import END_OF_TEXT, SessionFile
from support import NORIA, assert_refused, run_noria

QUESTIONS = ["Name a river.", "Name another.", "Which is longer?"]
SHORT = ["--max-tokens", 12, "--temperature", 0]

# Every later release must open this.
VERSION_1 = """{
 "format": "noria chat",
 "version": 1,
 "model": "some/model",
 "messages": [
  {"role": "system", "content": "Be brief."},
  {"role": "user", "content": "Où?"},
  {"role": "assistant", "content": "Here."}
 ]
}
--- KV ---
"""


def chat(model, lines, *options):
    return run_noria("chat", model, *SHORT, *options, stdin="\n".join(lines).encode())


def messages_in(path):
    return json.loads(path.read_bytes().split(b"\n" + END_OF_TEXT)[0])["messages"]


def contents(path, role="user"):
    return [message["content"] for message in messages_in(path) if message["role"] == role]


def rows_read(done):
    return [int(count) for count in re.findall(r"read (\d+) tokens", done.stderr)]


class Person:
    def __init__(self, terminal):
        self.terminal = terminal
        self.unread = b""

    def sees(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.terminal], [], [], 60)[0], self.unread
            self.unread += os.read(self.terminal, 4096)
        self.unread = self.unread.partition(text.encode())[2]

    def types(self, keys, after=">>> "):
        self.sees(after)
        os.write(self.terminal, keys.encode())


@contextmanager
def on_a_terminal(*arguments):
    terminal, child_end = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *NORIA, "chat", *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdin=child_end, stdout=child_end, stderr=child_end, env=environment
    ) as noria:
        try:
            yield Person(terminal)
            assert noria.wait(60) == 0
        finally:
            noria.kill()
            os.close(terminal)
            os.close(child_end)


def test_answers_are_those_of_the_whole_chat(smollm):
    llm = LLM(smollm, max_tokens=12, temperature=0)
    messages = [{"role": "system", "content": "Be brief."}]
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": llm.chat(messages).text})
    done = chat(smollm, QUESTIONS, "--system", "Be brief.")
    assert done.stdout == "".join(message["content"] + "\n" for message in messages[2::2])


def test_a_saved_chat_continues_without_a_new_prefill(smollm, tmp_path):
    whole = chat(smollm, QUESTIONS, "--profile")
    file = tmp_path / "rivers.chat"
    first = chat(smollm, QUESTIONS[:2], "--session", file)
    assert file.stat().st_mode & 0o777 == 0o600
    second = chat(smollm, QUESTIONS[2:], "--session", file, "--profile", "--memory", "220M")
    assert first.stdout + second.stdout == whole.stdout
    assert rows_read(second) == rows_read(whole)[2:] and rows_read(second)[0] < 20
    assert contents(file) == QUESTIONS and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("trouble", ["another context", "cut short", "damaged"])
def test_the_text_survives_its_kv(smollm, tmp_path, trouble):
    file = tmp_path / "chat"
    first = chat(smollm, QUESTIONS[:1], "--session", file)
    if trouble != "another context":
        file.write_bytes(file.read_bytes()[:-5000] + (b"\xff" * 5000 if trouble == "damaged" else b""))
    second = chat(
        smollm, QUESTIONS[1:2], "--session", file, *["--context", 900] * (trouble == "another context")
    )
    assert "must read it again" in second.stderr
    assert first.stdout + second.stdout == chat(smollm, QUESTIONS[:2]).stdout


def test_a_full_context_is_said_and_nothing_is_cut(tiny, tmp_path):
    file = tmp_path / "chat"
    done = chat(tiny, ["a" * 100, "b" * 150, "/forget 1", "b" * 150], "--session", file)
    assert done.returncode == 1 and "context of 256" in done.stderr and "was not added" in done.stderr
    assert contents(file) == ["b" * 150]


def test_commands_and_messages_of_several_lines(tiny, tmp_path):
    lines = ["\N{BOM}one\r", "", "two", "/undo", '"""', "three", "/four", '"""', "/system Hi", "/nonsense"]
    done = chat(tiny, [*lines, "/etc/hosts is what?", f"/save {tmp_path / 'chat'}", "/exit", "never"])
    assert "no command /nonsense" in done.stderr
    assert contents(tmp_path / "chat") == ["one", "three\n/four", "/etc/hosts is what?"]
    assert contents(tmp_path / "chat", "system") == ["Hi"]


def test_only_a_bare_command_drops_turns_and_that_can_be_undone(tiny, tmp_path):
    lines = ["one", '"""', "/clear", '"""', "/clear the cache", "/undo 2", "/clear", "/clear", "/undo"]
    done = chat(tiny, [*lines, "/system -"], "--session", tmp_path / "chat", "--system", "Hi")
    assert done.stderr.count("takes nothing after it") == 2
    assert contents(tmp_path / "chat") == ["one", "/clear"] and not contents(tmp_path / "chat", "system")


def test_a_removed_system_prompt_no_longer_reaches_the_model(tiny):
    removed = chat(tiny, ["/system -", "one"], "--system", "Be brief.", "--profile")
    assert rows_read(removed) == [len(LLM(tiny).tokenize("one"))]


def test_editing_ctrl_c_and_the_offer_to_save(smollm, tmp_path):
    with on_a_terminal(smollm, "--temperature", 0, "--draft", "none") as person:
        person.types("ount from 1 to 900: 1, 2, 3,\x01C\r")
        person.types("\x03", after="5, 6")
        person.sees("Stopped.")
        person.types("half a thought")
        person.sees("half a thought")
        # Python misses a signal that comes while readline is busy with a key.
        while not select.select([person.terminal], [], [], 0.5)[0]:
            os.write(person.terminal, b"\x03")
        person.sees("/exit ends the chat")
        person.types("\x04")
        person.types(f"{tmp_path}\r", after="name a file")
        person.sees("is not a file")
        person.types(f"{tmp_path / 'chat'}\r", after="name a file")
        person.sees("Saved.")
    assert contents(tmp_path / "chat") == ["Count from 1 to 900: 1, 2, 3,"]
    assert "5, 6" in contents(tmp_path / "chat", "assistant")[0]


@pytest.mark.parametrize("spell", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_version_1_opens_even_after_an_editor_saved_it(tmp_path, spell):
    (tmp_path / "chat").write_bytes(spell(VERSION_1))
    with closing(SessionFile(tmp_path / "chat")) as file:
        assert [message["content"] for message in file.messages] == ["Be brief.", "Où?", "Here."]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("My notes\n", "not a saved chat"),
        ('{"messages": []}', "not a saved chat"),
        ("[" * 100_000, "not a saved chat"),
        ("x" * (17 << 20), "is over 16"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "format version 2"),
        (VERSION_1.replace('"user"', '"robot"'), "message 2"),
    ],
    ids=range(6),
)
def test_any_other_file_is_refused_and_left_alone(tiny, tmp_path, text, phrase):
    (tmp_path / "chat").write_text(text)
    assert_refused(chat(tiny, ["Hi"], "--session", tmp_path / "chat"), phrase)
    assert (tmp_path / "chat").read_text() == text


def test_two_chats_cannot_share_a_file(tmp_path):
    with closing(SessionFile(tmp_path / "chat")) as file:
        file.save("model", [{"role": "user", "content": "Hi"}], lambda _: None)
        with pytest.raises(NoriaError, match="in use"):
            SessionFile(tmp_path / "chat")


@pytest.mark.parametrize(("room", "saved"), [(3000, ["Où?", "Hi"]), (100, ["Où?"])])
def test_a_full_disk_loses_no_earlier_turn(tiny, tmp_path, room, saved):
    (tmp_path / "chat").write_text(VERSION_1)
    command = ["prlimit", f"--fsize={room}", *NORIA, "chat", tiny, "--session", tmp_path / "chat", *SHORT]
    done = subprocess.run(list(map(str, command)), input="Hi", capture_output=True, text=True)
    assert "too large" in done.stderr
    assert contents(tmp_path / "chat") == saved and len(list(tmp_path.iterdir())) == 1
