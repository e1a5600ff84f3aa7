"""Tables for pdfLaTeX, with packages that every installation has."""

import re
import unicodedata
from collections.abc import Iterable
from string import ascii_letters

from rfusat.reports.tables import Table

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATH = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True)),
    **{"ℓ": "ell", "∞": "infty", "±": "pm", "×": "times", "\\": "backslash"},
}
_SPELLINGS = {
    **{character: rf"$\{name}$" for character, name in _MATH.items()},
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    # At the start of a row, the line break before it would take these as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: rf"\texttt{{\char{ord(character)}}}" for character in '~^"'},
    **{character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{"−": "$-$", "′": "$'$", "…": r"\dots{}", "ß": r"\ss{}", "`": r"\`{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""


def latex_text(text: str) -> str:
    """`text` as ASCII. A character that pdfLaTeX's fonts lack is shown as its code point."""
    spelled = "".join(map(_spell, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"-(?=-)", "-{}", spelled)


def latex_document(notes: Iterable[str], tables: Iterable[Table]) -> str:
    """A whole document. Each table also stands alone, to be pasted into a paper."""
    parts = [_PREAMBLE, *map(latex_text, notes), *map(_table, tables), r"\end{document}"]
    return "\n\n".join(parts) + "\n"


def _spell(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    if character.isascii() and character.isprintable():
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter in ascii_letters and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def _table(table: Table) -> str:
    headings, *rows = (
        " & ".join(map(latex_text, row)) + r" \\" for row in [table.headings, *table.rows]
    )
    return "\n".join(
        [
            r"\begin{table}[!htbp]\centering",
            rf"\caption{{{latex_text(table.title)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}",
            *(r"\toprule", headings, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )
