"""Applies a user's function, which takes a sequence as a string and returns its words."""

import re
import threading
from collections.abc import Iterable, Iterator

from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.token_lists import encode_text, join_strings
from lexwalk.errors import InputError
from lexwalk.settings.user_code import UserFunction

_MAX_CALL_BYTES = 2**20
_CONTINUATION_BYTE = b"\0"  # Ends a call, but not its sequence.
_LAST_SEPARATOR = re.compile(b".*(?: |\t|%b)" % "。|，|、".encode(), re.DOTALL)
_LAST_CHARACTER = re.compile(rb".+(?=[^\x80-\xbf])", re.DOTALL)
_CALL_LOCK = threading.Lock()  # Few segmenters are thread-safe, and none releases the GIL.


class UserTokenizer:
    def __init__(self, name: str, checksum: str) -> None:
        # The part after the hyphen hashes the output on the corpus, which only the client samples.
        self._function = UserFunction(name, checksum.partition("-")[0])
        self.verify_source = self._function.verify

    def tokenize_lines(self, chunk: bytearray, diagnostics: ReadDiagnostics) -> bytearray:
        """Return space-separated words, one sequence per line."""
        function, output = self._function.load(), bytearray()
        with _CALL_LOCK:
            for match in re.finditer(rb"([^\n\0]+)|\n", chunk):
                if not match[1]:
                    output += b"\n"
                elif text := match[1].decode().replace("\ufeff", "").strip():
                    try:
                        if isinstance(tokens := function(text), str):
                            raise TypeError("it returned one string")
                        output += encode_text(join_strings(list(tokens), diagnostics)) + b" "
                    except Exception as error:  # The user's code may raise anything.
                        message = f"--tokenizer {self._function.name} failed on {text[:60]!r}"
                        message += f": {type(error).__name__}: {error}"
                        raise InputError(f"{message}. It must map str to list[str].") from None
        return output


def align_to_sequences(buffers: Iterable[bytes]) -> Iterator[bytes]:
    """Split only after a sequence, or in a long one at offsets that depend only on its text."""
    pending = b""
    for buffer in buffers:
        pending += buffer.replace(b"\r", b"\n")
        while True:
            window = pending[: _MAX_CALL_BYTES + 1]
            if end := window.rfind(b"\n") + 1:
                yield pending[:end]
            elif len(window) > _MAX_CALL_BYTES:
                match = _LAST_SEPARATOR.match(window) or _LAST_CHARACTER.match(window)
                end = match.end() if match else len(window)
                yield pending[:end] + _CONTINUATION_BYTE
            else:
                break
            pending = pending[end:]
    if pending:
        yield pending + _CONTINUATION_BYTE
