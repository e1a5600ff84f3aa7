"""The usual baselines of modulation classification."""

from torch import Tensor, nn

from rfusat.errors import UserError
from rfusat.models.classifier import Blueprint, Classifier


class ChannelsToRows(nn.Module):
    def forward(self, h: Tensor) -> Tensor:
        return h.transpose(1, 2)


class LastState(nn.Module):
    """An LSTM's output after the last time step."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, batch_first=True)

    def forward(self, h: Tensor) -> Tensor:
        return self.lstm(h.flatten(2).transpose(1, 2))[0][:, -1]


def vtcnn2(blueprint: Blueprint) -> Classifier:
    """VT-CNN2 (O'Shea, Corgan and Clancy, 2016): two convolutions and a dense layer."""
    rows, length = _signal_shape(blueprint)
    body = nn.Sequential(ChannelsToRows())
    for layer in (
        nn.Conv2d(1, 256, (1, 3), padding=(0, 2)),
        nn.Conv2d(256, 80, (rows, 3), padding=(0, 2)),
        nn.Sequential(nn.Flatten(), nn.Linear(80 * (length + 4), 256)),
    ):
        body.extend([layer, nn.ReLU(inplace=True), nn.Dropout(0.5)])
    return Classifier(blueprint, body, 256)


def cnn_lstm(blueprint: Blueprint) -> Classifier:
    """Three convolutions that shorten the frame four times, then an LSTM."""
    rows, _ = _signal_shape(blueprint)
    body = nn.Sequential()
    for inputs, stride in (rows, 2), (64, 1), (64, 2):
        convolution = blueprint.conv(inputs, 64, 7, stride)
        body.extend([convolution, nn.BatchNorm2d(64), nn.ReLU(inplace=True)])
    return Classifier(blueprint, body.append(LastState(64, 64)), 64)


def _signal_shape(blueprint: Blueprint) -> tuple[int, ...]:
    if len(blueprint.shape) != 2:
        raise UserError("This model takes I/Q frames. For images, use compact or preactresnet18.")
    return blueprint.shape
