"""Faster R-CNN's two sizes: the compact one that ships, and the paper's ResNet-50."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """Convolution, batch normalisation and, unless `linear`, ReLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, linear: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, momentum=0.03)
        self._linear = linear

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn(self.conv(x))
        return y if self._linear else y.relu_()

    def fuse(self) -> None:
        assert isinstance(self.bn, nn.BatchNorm2d)
        self.conv, self.bn = nn.utils.fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class Residual(nn.Module):
    def __init__(self, *blocks: Block, shortcut: Block | None = None) -> None:
        super().__init__()
        self.branch = nn.Sequential(*blocks)
        self.shortcut = shortcut or nn.Identity()
        # Starting near the identity keeps a deep stack trainable, and its sums small in FP16.
        nn.init.constant_(blocks[-1].bn.get_parameter("weight"), 0.3)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x), inplace=True)


@dataclass(frozen=True)
class Backbone:
    title: str
    stages: Callable[[], list[nn.Module]]  # each gives one level of the pyramid
    widths: tuple[int, ...]
    strides_px: tuple[int, ...]
    pyramid_width: int
    pooled_levels: int  # how many of the finest levels regions are pooled from
    bins: int  # along each side of a pooled region
    head_widths: tuple[int, int]  # the second is that of the region features


def _compact() -> list[nn.Module]:
    def stage(inputs: int, width: int, depth: int) -> list[nn.Module]:
        pairs = [(Block(width, width), Block(width, width, linear=True)) for _ in range(depth)]
        return [Block(inputs, width, stride=2), *(Residual(*pair) for pair in pairs)]

    stem = [Block(1, 16, stride=2), Block(16, 32, stride=2), Block(32, 32)]
    stages = (stem + stage(32, 64, 2), stage(64, 96, 2), stage(96, 128, 1))
    return [nn.Sequential(*layers) for layers in stages]


def _resnet50() -> list[nn.Module]:
    def bottleneck(inputs: int, width: int, stride: int) -> Residual:
        return Residual(
            Block(inputs, width // 4, 1),
            Block(width // 4, width // 4, 3, stride),
            Block(width // 4, width, 1, linear=True),
            shortcut=None if inputs == width else Block(inputs, width, 1, stride, linear=True),
        )

    def stage(inputs: int, width: int, depth: int, stride: int = 2) -> list[nn.Module]:
        rest = (bottleneck(width, width, 1) for _ in range(depth - 1))
        return [bottleneck(inputs, width, stride), *rest]

    first = [Block(1, 64, 7, 2), nn.MaxPool2d(3, 2, 1), *stage(64, 256, 3, stride=1)]
    stages = (first, stage(256, 512, 4), stage(512, 1024, 6), stage(1024, 2048, 3))
    return [nn.Sequential(*layers) for layers in stages]


BACKBONES = {
    "compact": Backbone("compact", _compact, (64, 96, 128), (8, 16, 32), 64, 1, 5, (192, 128)),
    "resnet50": Backbone(
        "ResNet-50", _resnet50, (256, 512, 1024, 2048), (4, 8, 16, 32), 256, 4, 7, (1024, 1024)
    ),
}
