"""rfusat against the fastest peer on each job: `python -m benchmarks.speed`."""

import os

os.environ["TQDM_DISABLE"] = "1"

import tempfile
from functools import cache, partial
from itertools import chain, count
from unittest.mock import patch

import click
import torch
from torch.utils.flop_counter import FlopCounterMode

import rfusat
from benchmarks import peers
from benchmarks.timing import alternating, fastest, print_table, product_rate, timed, trainer_of
from rfusat.compute.devices import pick_device
from rfusat.compute.precision import has_bf16
from rfusat.compute.samples import Block
from rfusat.subjects.network import Network
from rfusat.training.augmentation import augment_iq
from rfusat.training.optimizers import Plan

DEVICE = pick_device("auto")
SCALE = 8 if DEVICE.type == "cuda" else 1  # a GPU needs larger batches to be busy
PRECISIONS = {"float32": "float32"} | ({"bf16": "auto"} if has_bf16(DEVICE) else {})
L2, LINF = rfusat.Threat("l2"), rfusat.Threat("linf")
# For PGD-20 and for auto.
FRAMES = {"attentive": (4096, 1024), "plain": (4096, 1024), "preactresnet18": (512, 384)}
HEADINGS = [
    "Job",
    "Precision",
    "rfusat",
    "Fastest peer, on the same module",
    "Ratio",
    "Against its autocast",
    "Of peak",
]


def sample(split, frames):
    chosen = split.sample(frames)
    return peers.unit_rms(chosen.x).to(DEVICE), chosen.y.to(DEVICE)


def forward_flops(model, x):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(x[:2])
    return counter.get_total_flops() / 2


def passes_made(job):
    """How many forward and backward passes of one frame an attack makes."""
    passes, original = 0, (Network._chunks, Network.gradient)

    def counting(method):
        def counted(network, x, *rest):
            nonlocal passes
            passes += len(x)
            return method(network, x, *rest)

        return counted

    chunks, gradient = map(counting, original)
    # Replays run no Python, so they could not be counted.
    with patch.multiple(Network, _chunks=chunks, gradient=gradient, is_replayable=False):
        job()
    return passes


def rows(job, ours, rivals, tuned, repeats, frames, flops):
    """Time `ours` and every rival, and then the best rival under autocast beside them again."""
    jobs = {precision: partial(ours, setting) for precision, setting in PRECISIONS.items()}
    trials = (
        {name: timed(partial(rival, False, tuned[name]))[0] for name, rival in rivals.items()}
        if len(rivals) > 1
        else dict.fromkeys(rivals, 0)
    )
    best = min(trials, key=trials.get)
    jobs["peer"] = partial(rivals[best], False, tuned[best])
    if "bf16" in PRECISIONS:
        jobs["autocast"] = partial(rivals[best], True, tuned[best])
    work = {precision: flops(jobs[precision]) for precision in PRECISIONS}
    found = alternating(jobs, repeats)

    def rate(name):
        seconds, robust = found[name]
        return f"{frames / seconds:,.0f} frames/s" + ("" if robust is None else f", {robust:.2%}")

    for precision in PRECISIONS:
        seconds = found[precision][0]
        peak = product_rate(torch.bfloat16 if precision == "bf16" else torch.float32, DEVICE)
        yield [
            job,
            precision,
            rate(precision),
            f"{best}, batch {tuned[best]}: {rate('peer')}",
            f"{found['peer'][0] / seconds:.1f}x",
            f"{found['autocast'][0] / seconds:.1f}x" if precision == "bf16" else "",
            f"{work[precision] / seconds / peak:.0%}",
        ]


def evaluation(job, method, attacks, model, x, y, repeats):
    eps, judge = float(L2.radius(x)[0]), peers.same(model)

    def ours(precision):
        return rfusat.evaluate(model, x, y, L2, method=method, precision=precision).robust

    def rival(attack, bf16, batch):
        x_adv = attack(peers.same(model, bf16), x, y, "l2", eps, batch)
        return peers.robust_accuracy(judge, x, x_adv, y)

    def best_batch(attack):
        attack = attack if method == "pgd" else peers.torchattacks_pgd  # the same passes, sooner
        probe = partial(attack, judge, x[: 2048 * SCALE], y[: 2048 * SCALE], "l2", eps, steps=5)
        sizes = [size * SCALE for size in (128, 256, 512, 1024, 2048)]
        return fastest(probe, [size for size in sizes if size <= len(x)] or [len(x)])

    rivals = {name: partial(rival, attack) for name, attack in attacks.items()}
    tuned = {name: best_batch(attack) for name, attack in attacks.items()}
    per_pass = forward_flops(model, x)
    return rows(job, ours, rivals, tuned, repeats, len(x), lambda run: per_pass * passes_made(run))


def training(job, data, repeats, name, batch, updates, attack_steps, **settings):
    """`updates` of `batch` frames. The peers train with SGD, and with no Ulam term."""
    x, y = sample(data.train, batch * updates)
    model = rfusat.build_model(name, data.shape, data.classes).to(DEVICE)
    optimizer = settings.pop("optimizer", {})
    eps, plan = float(LINF.radius(x)[0]), Plan(epochs=1, batch_size=batch, **optimizer)
    trainers = {
        setting: trainer_of(
            model, x, plan, LINF, None, setting, attack_steps=attack_steps, **settings
        )
        for setting in PRECISIONS.values()
    }
    defense = trainers["float32"].objective.defense
    points = 1 if defense.ulam == "none" else 1 + 2 * defense.ulam_share
    networks = {bf16: peers.same(model, bf16) for bf16 in (False, True)}

    def ours(precision):
        trainers[precision].train_epoch(0, lambda _: [Block(x, y)])

    def rival(one_pass, bf16, batch, steps=attack_steps):
        optimizer = torch.optim.SGD(networks[bf16].parameters(), 1e-3, 0.9)
        one_pass(networks[bf16], optimizer, x, y, eps, batch, steps)

    def flops(run):
        for _ in range(1 if DEVICE.type == "cpu" else 4):
            run()  # warms the kernels, and records the step
        return forward_flops(model, x) * len(x) * (2 * attack_steps + 3 * points)

    rivals = {name: partial(rival, one_pass) for name, one_pass in peers.TRAINING.items()}
    batches = [batch] if name == "attentive" else [size * SCALE for size in (64, 128, 256)]
    tuned = {name: fastest(partial(run, False, steps=2), batches) for name, run in rivals.items()}
    return rows(job, ours, rivals, tuned, repeats, len(x), flops)


def briefly_trained(name, data, batch, updates):
    """With one-step adversarial training, so that attacks have frames that stand."""
    x, y = sample(data.train, batch * updates)
    model = rfusat.build_model(name, data.shape, data.classes).to(DEVICE)
    plan = Plan(epochs=1, batch_size=batch, learning_rate=0.02)
    trainer = trainer_of(model, x, plan, L2, augment_iq, method="fgsm", ulam="none")
    trainer.train_epoch(0, lambda _: [Block(x, y)])
    return model.eval()


def time_to_accuracy(data, goal, patience):
    """Training seconds until `goal` on validation frames under ℓ∞ PGD-20, which is not timed."""
    held_out, (x, y) = sample(data.validation, 2000), sample(data.train, len(data.train))

    def robust(model):
        return rfusat.evaluate(model, *held_out, LINF, method="pgd").robust

    def ours(frames):
        model = rfusat.build_model("compact", data.shape, data.classes).to(DEVICE)
        plan = Plan(epochs=-(-frames // len(x)))
        block = Block(x[:frames], y[:frames])
        trainer = trainer_of(model, block.x, plan, LINF, augment_iq, ulam="none")
        seconds, _ = timed(
            lambda: [trainer.train_epoch(e, lambda _: [block]) for e in range(plan.epochs)]
        )
        return seconds, robust(model)

    def art(name, steps, frames):
        model = peers.same(rfusat.build_model(name, data.shape, data.classes)).to(DEVICE)
        optimizer, spent = torch.optim.Adam(model.parameters(), 1e-3), 0.0
        eps = float(LINF.radius(x)[0])
        for turn in count():
            rows = (turn * frames + torch.arange(frames, device=DEVICE)) % len(x)
            spent += timed(
                partial(peers.art_training, model, optimizer, x[rows], y[rows], eps, 128, steps)
            )[0]
            due = spent >= patience or name == "compact" or turn % 4 == 3
            if due and ((reached := robust(model)) >= goal or spent >= patience):
                return spent, reached
        return None

    # A one-cycle run is planned in advance, so the shortest plan that gets there is timed.
    plans = (ours(int(len(x) * epochs)) for epochs in (0.5, 1, 2, 3, 4, 6, 8, 12))
    seconds, reached = next((plan for plan in plans if plan[1] >= goal), (None, None))
    if seconds is None:
        raise click.ClickException(f"No plan reached {goal:.0%} on this data. Lower --goal.")
    for name, steps, frames in ("preactresnet18", 10, 1024), ("compact", 2, 16384):
        spent, theirs = art(name, steps, frames)
        bound = "" if theirs >= goal else "over "
        yield [
            f"Time to {goal:.0%}; the peer trains {name} with PGD-{steps}",
            list(PRECISIONS)[-1],
            f"{seconds:.1f} s, {reached:.1%}",
            f"ART: {spent:.0f} s, {theirs:.1%}",
            f"{bound}{spent / seconds:.1f}x",
            "",
            "",
        ]


@click.command()
@click.option("--dataset", default="msr")
@click.option("--run", help="A default run on the dataset. Without one, one is trained first.")
@click.option("--jobs", default="pgd,auto,step,training,jensen,goal")
@click.option("--networks", default=",".join(FRAMES), help="Those that are attacked.")
@click.option("--repeats", default=3)
@click.option("--goal", default=0.45)
@click.option("--patience", default=300, help="Seconds after which a peer's training is stopped.")
def main(dataset, run, jobs, networks, repeats, goal, patience):
    torch.manual_seed(0)
    data = rfusat.load_dataset(dataset)

    @cache
    def network(name):
        if name == "attentive":
            with tempfile.TemporaryDirectory() as folder:
                trained = run or rfusat.train(data, out=folder, attack="fgsm")
                return rfusat.load_model(trained).to(DEVICE)
        if name == "plain":
            return briefly_trained("benchmarks.networks:plain", data, 128, 400)
        return briefly_trained(name, data, 64, 200 * SCALE)

    def attacked(title, method, attacks, column):
        for name in networks.split(","):
            frames = sample(data.test, FRAMES[name][column] * SCALE)
            yield from evaluation(
                f"{title}, {name}", method, attacks, network(name), *frames, repeats
            )

    sgd = {"optimizer": "sgd", "learning_rate": 1e-3}
    large = partial(training, data=data, repeats=repeats, name="preactresnet18", optimizer=sgd)
    large = partial(large, batch=128 * SCALE, updates=2 * SCALE, attack_steps=10, ulam_share=1)
    strong = {"pyautoattack": peers.autoattack}
    table = {
        "pgd": lambda: attacked("PGD-20", "pgd", peers.PGD, 0),
        "auto": lambda: attacked("auto", "auto", strong, 1),
        "step": lambda: training("The default step", data, repeats, "attentive", 256, 40, 1),
        "training": lambda: large("PGD-10 training of PreActResNet-18", ulam="none"),
        "jensen": lambda: large("The same with Jensen; the peer without", ulam="jensen"),
        "goal": lambda: time_to_accuracy(data, goal, patience),
    }
    place = (
        torch.cuda.get_device_name()
        if DEVICE.type == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{data.name}, PSR -20 dB, {place}, torch {torch.__version__}\n")
    print_table(HEADINGS, chain.from_iterable(table[job]() for job in jobs.split(",")))


if __name__ == "__main__":
    main()
