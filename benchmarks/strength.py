"""`auto` beside AutoAttack's APGD-CE + APGD-T and `full`: `python -m benchmarks.strength`."""

from itertools import product

import click

import rfusat
from benchmarks import peers
from benchmarks.timing import print_table
from rfusat.jobs.opening import own_data
from rfusat.progress import silent
from rfusat.runs.folder import Run

HEADINGS = ["Run", "Threat", "Natural", "PGD-20", "auto", "APGD-CE + APGD-T", "full"]


def rows(run, frames, psrs):
    model = rfusat.load_model(run)
    test = own_data(run, run.recipe.data_dir, silent).test.sample(frames)
    x, y = test.x, test.y
    if x.ndim == 3:
        x = peers.unit_rms(x)
        threats = [rfusat.Threat(norm, psr) for psr, norm in product(psrs, ["l2", "linf"])]
    else:
        threats = [
            rfusat.Threat(n, eps=e, bounds=(0, 1)) for n, e in [("linf", 8 / 255), ("l2", 0.5)]
        ]
    for threat in threats:
        ours = {
            name: rfusat.evaluate(model, x, y, threat, method=name) for name in ("auto", "full")
        }
        x_adv = peers.autoattack(
            peers.plain(model), x, y, threat.norm, float(threat.radius(x)[0]), 256
        )
        auto, theirs = ours["auto"], peers.robust_accuracy(model, x, x_adv, y)
        figures = auto.natural, auto.after["pgd"], auto.robust, theirs, ours["full"].robust
        yield [run.path.name, threat, *(f"{100 * figure:.2f}" for figure in figures)]


@click.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--frames", default=2000)
@click.option("--psr", "psrs", multiple=True, default=[-20.0, -10.0])
def main(runs, frames, psrs):
    print_table(HEADINGS, (row for run in runs for row in rows(Run(run), frames, psrs)))


if __name__ == "__main__":
    main()
