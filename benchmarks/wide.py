"""rfusat's own speed over its methods, attacks, models and inputs: `python -m benchmarks.wide`."""

import click
import torch

import rfusat
from benchmarks.timing import print_table, timed, trainer_of
from rfusat.attacks.catalogue import ATTACKS
from rfusat.compute.devices import pick_device
from rfusat.compute.samples import Block
from rfusat.defenses.bases import BASES
from rfusat.defenses.ulam import CONDITIONS
from rfusat.jobs.opening import own_data
from rfusat.models.catalogue import MODELS
from rfusat.progress import silent
from rfusat.runs.folder import Run
from rfusat.training.augmentation import augment_iq
from rfusat.training.optimizers import Plan

DEVICE = pick_device("auto")
VARIANTS = {
    "alone": {"ulam": "none"},
    **{name: {"ulam": name} for name in CONDITIONS},
    "US-AT-1": {"auxiliary": 0.5},
    "US-AT-2": {"consistency": 1},
}


def step_milliseconds(model, batch, augment=None, steps=7, **defense):
    trainer = trainer_of(model.train(), batch.x, Plan(), rfusat.Threat(), augment, **defense)
    steps += 8 * trainer.replayer.records  # so that the median is a replay
    times = sorted(timed(lambda n=n: trainer.step(batch, n))[0] for n in range(steps))
    return f"{1000 * times[steps // 2]:.1f}"


def objectives(data, batch):
    for method in [name for name, base in BASES.items() if base.perturb]:
        model = rfusat.build_model("compact", data.shape, data.classes).to(DEVICE)
        yield [
            method,
            *(
                step_milliseconds(model, batch, augment_iq, method=method, **v)
                for v in VARIANTS.values()
            ),
        ]


def models():
    shapes = [(name, (1, 28, 28) if name == "euler-mnist" else (2, 128)) for name in MODELS]
    for name, shape in [*shapes, ("compact", (2, 1024)), ("compact", (3, 32, 32))]:
        model = rfusat.build_model(name, shape, 10).to(DEVICE)
        x = torch.randn(128, *shape, device=DEVICE)
        y = torch.zeros(128, dtype=torch.long, device=DEVICE)
        model.head.bias.data[0] += 5  # no frame falls, so all 20 steps run
        seconds = min(timed(lambda m=model, x=x, y=y: rfusat.attack(m, x, y))[0] for _ in range(2))
        yield [
            name,
            " × ".join(map(str, shape)),
            step_milliseconds(model, Block(x, y), steps=3),
            f"{20 * len(x) / seconds:,.0f}",
        ]


def attacks(model, data):
    def seconds(method, norm, count):
        frames = data.split("all").sample(count)
        threat = rfusat.Threat(norm)
        spent, _ = timed(lambda: rfusat.evaluate(model, frames.x, frames.y, threat, method=method))
        return f"{spent:.2f}"

    seconds("auto", "l2", 300)  # compiles the kernels
    for method in ATTACKS:
        large = "" if method in ("full", "square", "apgd-t") else seconds(method, "l2", 2000)
        yield [
            method,
            seconds(method, "l2", 10),
            seconds(method, "l2", 200),
            seconds(method, "linf", 200),
            large,
        ]


@click.command()
@click.argument("run")
def main(run):
    torch.manual_seed(0)
    data = own_data(Run(run), Run(run).recipe.data_dir, silent)
    model = rfusat.load_model(run).to(DEVICE)
    frames = data.train.sample(128)
    print("Milliseconds per training step of 128 frames\n")
    print_table(
        ["Base", *VARIANTS], objectives(data, Block(frames.x.to(DEVICE), frames.y.to(DEVICE)))
    )
    print()
    print_table(["Model", "Input", "Default step (ms)", "Input gradients/s"], models())
    print("\nSeconds per evaluation\n")
    print_table(["Attack", "10 frames", "200", "200, ℓ∞", "2,000"], attacks(model, data))


if __name__ == "__main__":
    main()
