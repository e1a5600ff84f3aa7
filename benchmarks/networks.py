"""A network as others write it: `--model benchmarks.networks:plain`."""

from itertools import pairwise

from torch import nn

from rfusat.models.normalization import UnitPower


def plain(shape, classes):
    layers = [UnitPower()]
    for inputs, outputs in pairwise([2, 32, 32, 48, 48]):
        kernel = 7 if inputs == 2 else 5
        convolution = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
        layers += [convolution, nn.BatchNorm1d(outputs), nn.ReLU(), nn.MaxPool1d(2)]
    head = nn.Linear(48, 64), nn.SELU(), nn.Linear(64, len(classes))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), *head)
