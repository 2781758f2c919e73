"""The pixel-shuffle paper's pipeline, and two training steps, in eager PyTorch."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Emulated bfloat16 is far slower than float32.
HAS_BFLOAT16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
torch.backends.cudnn.benchmark = True


def build_dncnn(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    def conv(inputs: int, outputs: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

    layers: list[nn.Module] = [conv(inputs, 64), nn.ReLU(inplace=True)]
    for _ in range(depth - 2):
        layers += [conv(64, 64), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, conv(64, outputs))


class Pipeline:
    """Stride 2, with a 20-layer R run six times and a 3-layer E five times, as the authors do.

    At its `best`, it is channels-last, in bfloat16 where the hardware has it, and skips
    the pass that a blend of 0 ignores.
    The weights are random, since the time does not depend on them.
    """

    def __init__(self, *, best: bool = False) -> None:
        self._best = best
        self._layout = {
            "device": DEVICE,
            "dtype": torch.bfloat16 if best and HAS_BFLOAT16 else torch.float32,
            "memory_format": torch.channels_last if best else torch.contiguous_format,
        }
        self._denoiser = build_dncnn(9, 3, 20).eval().to(**self._layout)
        self._estimator = build_dncnn(3, 6, 3).eval().to(**self._layout)

    def _denoise(self, image: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
        return (image - self._denoiser(torch.cat([image, maps], 1))).clamp(0, 1)

    def _maps(self, image: torch.Tensor) -> torch.Tensor:
        return self._estimator(image).clamp(0, 1)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Takes and returns uint8, (H, W, 3), with even sides."""
        noisy = (torch.from_numpy(image).permute(2, 0, 1)[None] / 255).to(**self._layout)
        _, _, height, width = noisy.shape
        rows, columns = (torch.arange(n).view(-1, 2).T.flatten() for n in (height, width))

        def unshuffled(mosaic: torch.Tensor) -> torch.Tensor:
            return mosaic[:, :, rows.argsort()][..., columns.argsort()]

        mosaic = noisy[:, :, rows][..., columns].to(**self._layout)
        maps = self._maps(mosaic)
        coarse, result = unshuffled(self._denoise(mosaic, maps)), torch.zeros_like(noisy)
        for top, left in itertools.product(range(2), repeat=2):
            refilled = coarse.to(**self._layout, copy=True)
            refilled[..., top::2, left::2] = noisy[..., top::2, left::2]
            result += self._denoise(refilled, self._maps(refilled)) / 4
        if not self._best:
            flat = self._denoise(mosaic, maps.amax((2, 3), keepdim=True).expand_as(maps))
            result = result.lerp(unshuffled(flat), 0)
        return (result[0].permute(1, 2, 0) * 255).round().byte().cpu().numpy()


class PaperLoss(nn.Module):
    """Eq. 1 to 3, with a 20-layer R and a 5-layer E."""

    def __init__(self) -> None:
        super().__init__()
        self.denoiser, self.estimator = build_dncnn(9, 3, 20), build_dncnn(3, 6, 5)

    def forward(self, noisy: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        truth = noise.std((2, 3), keepdim=True).repeat(1, 2, *noise.shape[2:])
        estimate = self.estimator(noisy)
        return functional.mse_loss(estimate, truth) + sum(
            functional.mse_loss(self.denoiser(torch.cat([noisy, maps], 1)), noise)
            for maps in (estimate.clamp(0, 1), truth)
        )


class _Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.ReLU(inplace=True), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class UNetLoss(nn.Module):
    """The convolutions of `photo` alone, without its noise profile or its texture targets."""

    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        inner: nn.Module = nn.Sequential(*(_Block(widths[-1]) for _ in range(blocks[-1])))
        for level in reversed(range(len(widths) - 1)):
            inner = _Level(widths[level], widths[level + 1], blocks[level], inner)
        self.layers = nn.Sequential(
            nn.PixelUnshuffle(2),
            nn.Conv2d(12, widths[0], 3, padding=1),
            inner,
            nn.Conv2d(widths[0], 24, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, noisy: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(sum(self.layers(noisy).chunk(2, 1)), noise)


class _Level(nn.Module):
    def __init__(self, width: int, below: int, blocks: int, inner: nn.Module) -> None:
        super().__init__()
        self.down, self.up = (
            nn.Sequential(*(_Block(width) for _ in range(blocks))) for _ in range(2)
        )
        self.below = nn.Sequential(
            nn.Conv2d(width, below, 2, 2), inner, nn.ConvTranspose2d(below, width, 2, 2)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return self.up(x + self.below(x))


class Trainer:
    """Adam on white noise. Like pdjax, it computes in bfloat16 on a GPU."""

    def __init__(self, loss: nn.Module) -> None:
        self._loss = loss.to(DEVICE)
        self._optimizer = torch.optim.Adam(loss.parameters())

    def __call__(self, patches: np.ndarray) -> float:
        clean = torch.from_numpy(patches).permute(0, 3, 1, 2).contiguous().to(DEVICE)
        noisy = (clean + 0.1 * torch.randn_like(clean)).clamp(0, 1)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = self._loss(noisy, noisy - clean)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()
