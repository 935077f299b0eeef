"""Splits `.gir` text into tokens, and words errors with their file, line and column."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from graphc.errors import ParseError

WORD = r"[A-Za-z_][A-Za-z0-9_.]*"

_TOKEN = re.compile(
    rf"""(?:\s|(?:\#|//)[^\n]*)*+
    (?: (?P<number>[-+]?(?:0x[0-9A-Fa-f]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|[-+](?:inf|nan))
      | (?P<word>{WORD})
      | (?P<string>"(?:[^"\\\n]|\\.)*+")
      | (?P<end>\Z)
      | (?P<symbol>.) )""",
    re.VERBOSE,
)
_DIVISION = re.compile(r'//[\w("]')
_SPACE = re.compile(r"\s*")
_EXCERPT = 60
_Item = TypeVar("_Item")


class Token(NamedTuple):
    kind: str
    text: str
    offset: int

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else repr(self.text[:_EXCERPT])


class Scanner:
    """Line ends, spaces and comments only separate tokens. `next` is the token that has not been taken yet."""

    def __init__(self, text: str, file: str) -> None:
        self._text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff")
        self._file = file
        self._end = 0
        """Of what has been taken."""
        self.next = self._token_at(0)

    def take(self) -> Token:
        token = self.next
        self._end = token.offset + len(token.text)
        self.next = self._token_at(self._end)
        return token

    def accept(self, text: str) -> bool:
        """Takes the next token if it is `text`."""
        if found := self.next.text == text:
            self.take()
        return found

    def accept_characters(self, text: str) -> bool:
        """Takes `text` if it stands next, whatever tokens it would be. In the size n-1, -1 is no number."""
        start = _SPACE.match(self._text, self._end).end()  # type: ignore[union-attr]
        if found := self._text.startswith(text, start):
            self._end = start + len(text)
            self.next = self._token_at(self._end)
        return found

    def accept_division(self) -> bool:
        """With a space on either side, // begins a comment."""
        return bool(_DIVISION.match(self._text, self._end)) and self.accept_characters("//")

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def name(self, what: str) -> str:
        """A bare word, or any text in double quotes."""
        if self.next.kind not in ("word", "string"):
            raise self.unexpected(what)
        token = self.take()
        try:
            return token.text if token.kind == "word" else json.loads(token.text, strict=False)
        except ValueError:
            raise self.error("this string has a bad escape; a backslash is written \\\\", token) from None

    def whole_number(self, what: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", self.next.text):
            raise self.unexpected(what)
        return int(self.take().text)

    def separated(self, read: Callable[[], _Item], close: str) -> Iterator[_Item]:
        """Items between commas, up to and including `close`."""
        while not self.accept(close):
            yield read()
            if self.next.text != close and not self.accept(","):
                raise self.unexpected(f"',' or {close!r}")

    def unexpected(self, wanted: str) -> ParseError:
        found = "a string that is not closed on its line" if self.next.text == '"' else self.next
        return self.error(f"expected {wanted}, found {found}", self.next)

    def error(self, message: str, token: Token) -> ParseError:
        start = self._text.rfind("\n", 0, token.offset) + 1
        line, column = self._text.count("\n", 0, start) + 1, token.offset - start + 1
        first = max(start, token.offset - _EXCERPT)
        excerpt = self._text[first : token.offset + _EXCERPT].partition("\n")[0]
        excerpt = "".join(character if character.isprintable() else " " for character in excerpt)
        pointer = f"\n  {excerpt}\n  {' ' * (token.offset - first)}^" if excerpt.strip() else ""
        error = ParseError(f"{self._file}:{line}:{column}: {message}{pointer}")
        error.file, error.line, error.column, error.reason = self._file, line, column, message
        return error

    def _token_at(self, offset: int) -> Token:
        match = _TOKEN.match(self._text, offset)
        assert match and match.lastgroup
        return Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup))
