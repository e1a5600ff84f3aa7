"""Output in an encoding that lacks our symbols, as a redirected stream has on Windows."""

import codecs
import io
import sys
import unicodedata

_HANDLER = "rfusat-spell"
# ASCII under another name, because click writes UTF-8 to a stream that says it is ASCII.
_ASCII = codecs.CodecInfo(
    codecs.getencoder("ascii"),
    codecs.getdecoder("ascii"),
    incrementalencoder=codecs.getincrementalencoder("ascii"),
    incrementaldecoder=codecs.getincrementaldecoder("ascii"),
    name="rfusat_ascii",
)
_SYMBOLS = {"−": "-", "±": "+/-", "×": "x", "∞": "inf", "′": "'", "≥": ">=", "≤": "<=", "→": "->"}


def spell_what_cannot_be_encoded() -> None:
    """Make standard output and error write "ℓ∞" as "linf" where they would otherwise fail."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding=_ASCII.name if is_ascii else None, errors=_HANDLER)


def as_printed(text: str) -> str:
    """`text` as standard output will show it, for measuring."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, _HANDLER).decode(encoding)


def _spell(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    name = unicodedata.name(character, "").split()
    if name[:1] == ["GREEK"]:
        return name[-1].capitalize() if "CAPITAL" in name else name[-1].lower()
    plain = unicodedata.normalize("NFKD", character).encode("ascii", "ignore")
    return (plain or character.encode("ascii", "backslashreplace")).decode()


def _handle(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spell, error.object[error.start : error.end])), error.end


codecs.register({_ASCII.name: _ASCII}.get)
codecs.register_error(_HANDLER, _handle)
