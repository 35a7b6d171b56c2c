"""A saved chat: its text as JSON, then a line that marks the end of that, then any KV."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from noria._core import NoriaError, format_size
from noria.files import naming, sync_folder, user_path
from noria.sizes import MiB

FORMAT = "noria chat"
VERSION = 1
END_OF_TEXT = b"--- KV ---"
LARGEST_TEXT = 16 * MiB
ROLES = ("system", "user", "assistant")

Message = dict[str, str]


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(user_path(path)))


class SessionFile:
    """Holds a lock on the file, so that two chats never overwrite each other's turns."""

    def __init__(self, path: Path) -> None:
        """Opens a saved chat, or starts one. Any other file is refused and left as it is."""
        self.path = path
        self.model: str | None = None
        self.messages: list[Message] = []
        self.kv_offset: int | None = None
        self._target = real_path(path)
        try:
            self._file = self._open_locked()
        except OSError as error:
            raise NoriaError(f"cannot open {path}: {error.strerror}") from None
        try:
            with naming(path):
                self._read()
        except BaseException:
            self._file.close()
            raise

    @property
    def target(self) -> Path:
        """The file itself, past any links."""
        return self._target

    def close(self) -> None:
        """A file that never got any text is removed."""
        if (
            not self._file.closed
            and os.fstat(self._file.fileno()).st_size == 0
            and self._is_target(self._file)
        ):
            self._target.unlink(missing_ok=True)
        self._file.close()

    def save(self, model: str, messages: list[Message], append_kv: Callable[[Path], object]) -> str | None:
        """The text replaces the old in one step, and is safe before the KV is begun.

        Returns why the KV could not be saved, if it could not.
        """
        record = {"format": FORMAT, "version": VERSION, "model": model, "messages": messages}
        text = json.dumps(record, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
        if len(text) > LARGEST_TEXT:
            raise NoriaError(f"the chat is larger than the limit of {format_size(LARGEST_TEXT)}")
        try:
            self._replace(b"%b\n%b\n" % (text, END_OF_TEXT))
        except OSError as error:
            raise NoriaError(f"cannot save {self.path}: {error.strerror}") from None
        try:
            append_kv(self._target)
        except NoriaError as error:
            with suppress(OSError):  # What is left of the KV would fail its checksum.
                self._file.truncate(len(text) + len(END_OF_TEXT) + 2)
            return str(error)
        return None

    def _is_target(self, file: IO[bytes]) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self._target.stat())
        except FileNotFoundError:
            return False

    def _open_locked(self) -> IO[bytes]:
        if self._target.exists() and not self._target.is_file():
            raise NoriaError(f"{self.path} is not a file")
        while True:
            file = os.fdopen(os.open(self._target, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise NoriaError(f"{self.path} is in use by another chat") from None
            # The other chat may have replaced it in between.
            if self._is_target(file):
                return file
            file.close()

    def _read(self) -> None:
        text = bytearray()
        while line := self._file.readline(LARGEST_TEXT + 2):
            if line.strip() == END_OF_TEXT:
                offset = self._file.tell()
                self.kv_offset = offset if self._file.read(1).strip() else None
                break
            text += line
            if len(text) > LARGEST_TEXT + 1:
                raise NoriaError(
                    f"{self.path} is not a saved chat: its text is over {format_size(LARGEST_TEXT)}"
                )
        if self._file.tell() == 0:
            return
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise NoriaError(f"{self.path} is not a saved chat, and was left as it is: {error}") from None
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise NoriaError(f"{self.path} is not a saved chat, and was left as it is")
        if record.get("version") != VERSION:
            raise NoriaError(
                f"{self.path} has format version {record.get('version')!r}, "
                f"and this Noria reads {VERSION}; upgrade it"
            )
        self.model = str(record.get("model"))
        self.messages = self._checked(record.get("messages"))

    def _checked(self, messages: Any) -> list[Message]:
        if not isinstance(messages, list):
            raise NoriaError(f"{self.path} has no list of messages")
        for number, message in enumerate(messages, start=1):
            if not (
                isinstance(message, dict)
                and message.get("role") in ROLES
                and isinstance(message.get("content"), str)
            ):
                raise NoriaError(
                    f"{self.path}: message {number} needs a role ({', '.join(ROLES)}) and text as its content"
                )
        return messages

    def _replace(self, content: bytes) -> None:
        # Always the same name, so that what a kill left of a private chat goes at the next save.
        label = hashlib.sha256(os.fsencode(self._target.name)).hexdigest()[:16]
        partial = self._target.with_name(f".noria-chat-{label}")
        partial.unlink(missing_ok=True)
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        file = os.fdopen(descriptor, "r+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.fchmod(descriptor, os.fstat(self._file.fileno()).st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
            partial.replace(self._target)
        except BaseException:
            partial.unlink(missing_ok=True)
            with suppress(OSError):  # Closing tries the failed write again.
                file.close()
            raise
        self._file, old = file, self._file
        old.close()
        sync_folder(self._target.parent)
