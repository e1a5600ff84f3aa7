"""Pre-activation residual networks (He et al., 2016), for signals and for images."""

from collections.abc import Sequence

from torch import Tensor, nn

from rfusat.models.classifier import Blueprint, Classifier, GlobalMean


class PreActBlock(nn.Module):
    """a = ReLU(BN(h)); conv(ReLU(BN(conv(a)))) + h, or + a 1×1 convolution of a if it reshapes."""

    def __init__(self, blueprint: Blueprint, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(inputs)
        self.conv1 = blueprint.conv(inputs, outputs, 3, stride)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.conv2 = blueprint.conv(outputs, outputs, 3)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = blueprint.conv(inputs, outputs, 1, stride) if reshapes else None

    def forward(self, h: Tensor) -> Tensor:
        a = self.norm1(h).relu_()
        branch = self.conv2(self.norm2(self.conv1(a)).relu_())
        return branch.add_(h if self.shortcut is None else self.shortcut(a))


class PreActResNet(Classifier):
    """A stem, then stages of blocks. Every stage but the first halves the resolution."""

    def __init__(
        self,
        blueprint: Blueprint,
        widths: Sequence[int] = (64, 128, 256, 512),
        depths: Sequence[int] = (2, 2, 2, 2),
        stem_kernel: int = 3,
        stem_stride: int = 1,
    ) -> None:
        width = widths[0]
        body = nn.Sequential(blueprint.conv(blueprint.shape[0], width, stem_kernel, stem_stride))
        for stage, (outputs, depth) in enumerate(zip(widths, depths, strict=True)):
            for position in range(depth):
                stride = 2 if stage and not position else 1
                body.append(PreActBlock(blueprint, width, outputs, stride))
                width = outputs
        body.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True), GlobalMean()])
        super().__init__(blueprint, body, width)
