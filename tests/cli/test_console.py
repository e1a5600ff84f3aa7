"""Output in narrow terminals and in poor encodings."""

import io
import json
import re
import sys

import pytest

from rfusat.cli.console import print_json, print_table
from rfusat.cli.main import COMMANDS, main
from rfusat.reports.tables import Table

FIGURES = ["1,234,567", "100.0%", "−10.25 ± 127.06", "0.00049", "57.8%", "48.4%", "2.5e-05"]
TABLE = Table(
    "A title that is long enough to wrap, about 1,234,567,890 samples",
    ["Configuration", "Samples", "Natural", "Robust: ℓ∞, PGD-20", "p", "Δ_stab", "ε", "q", "Why"],
    [
        ["a-very-long-name-without-any-space-in-it-at-all", *FIGURES, "fell to 12.5% of 13,440 ok"],
        ["−20.5", *FIGURES[::-1], ""],
    ],
)


@pytest.mark.parametrize("columns", [32, 40, 41, 57, 80, 200])
def test_a_table_fits_the_terminal_with_every_number_whole(columns, monkeypatch, capsys):
    for name, value in ("FORCE_COLOR", "1"), ("TERM", "xterm"), ("COLUMNS", str(columns)):
        monkeypatch.setenv(name, value)
    print_table(TABLE)
    text = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert max(map(len, text.splitlines())) <= columns
    assert all(text.count(f" {figure} ") == 2 for figure in FIGURES)
    assert all(number in text for number in ("−20.5", "12.5%", "13,440", "1,234,567,890"))
    assert ("Continued" in text) == (columns < 200)


def test_a_pipe_gets_each_row_on_one_line(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    print_table(TABLE)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert " ".join(TABLE.rows[0]).split() in lines


@pytest.fixture(params=["cp1252", "ascii"])
def run(request, monkeypatch):
    """Run the program, and then any further printing. Returns its status and all that it wrote."""

    def run(*arguments, then=lambda: None):
        written = io.BytesIO()
        for name in "stdout", "stderr":
            stream = io.TextIOWrapper(written, request.param, write_through=True)
            monkeypatch.setattr(sys, name, stream)
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        then()
        return ended.value.code, written.getvalue().decode(request.param)

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_written_in_any_encoding(run, command):
    status, text = run(command, "--help")
    assert status == 0
    assert "--json" in text and "\\u" not in text


def test_errors_tables_and_json_are_written_in_any_encoding(run):
    status, text = run("compare", "λ₁-信")
    assert status == 1 and r"1-\u4fe1" in text
    _, text = run("--version", then=lambda: print_table(TABLE))
    assert all(part in text for part in ("linf, PGD-20", "Delta_stab", "epsilon", "-10.25"))
    assert len({len(line) for line in text.splitlines()[2:]}) == 1
    _, text = run("--version", then=lambda: print_json({"ℓ∞": "信"}))
    assert json.loads(text.partition("\n")[2]) == {"ℓ∞": "信"}
