"""Samples from a small diffusion UNet under `torch.compile`. Its weights are random."""

import argparse
import math

import torch
from torch import nn
from torch.nn import functional

TIME_FEATURES = 64


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, n), nn.SiLU(), nn.Conv2d(n, outputs, 3, padding=1))
            for n in (inputs, outputs)
        )
        self.time = nn.Linear(TIME_FEATURES, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, time):
        return self.skip(x) + self.second(self.first(x) + self.time(time)[..., None, None])


class Attention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(8, channels)
        self.attend = nn.MultiheadAttention(channels, 4, batch_first=True)

    def forward(self, x):
        pixels = self.norm(x).flatten(2).mT
        return x + self.attend(pixels, pixels, pixels, need_weights=False)[0].mT.reshape(x.shape)


class UNet(nn.Module):
    """Predicts the noise in an image."""

    def __init__(self, width=32):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(TIME_FEATURES, TIME_FEATURES), nn.SiLU())
        self.enter = nn.Conv2d(3, width, 3, padding=1)
        self.down = Residual(width, width)
        self.shrink = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.middle = Residual(width, 2 * width)
        self.attention = Attention(2 * width)
        self.up = Residual(3 * width, width)
        self.leave = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, image, step):
        angles = step[:, None] * torch.linspace(0, -math.log(1e4), TIME_FEATURES // 2).exp()
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        fine = self.down(self.enter(image), time)
        coarse = self.attention(self.middle(self.shrink(fine), time))
        joined = torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1)
        return self.leave(self.up(joined, time))


@torch.no_grad()
def sample(predict, image, steps):
    """Samples by DDIM, in which each step swaps the predicted noise for less of it."""
    signal = torch.linspace(0.05, 1, steps + 1)
    for n in range(steps):
        noise = predict(image, torch.tensor([float(steps - n)]))
        clean = (image - (1 - signal[n]).sqrt() * noise) / signal[n].sqrt()
        image = signal[n + 1].sqrt() * clean + (1 - signal[n + 1]).sqrt() * noise
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    torch.manual_seed(0)
    model, noise = UNet().eval(), torch.randn(1, 3, 32, 32)
    fast = torch.compile(model, backend="refc", options={"target": flags.target})
    image, expected = (sample(predict, noise, flags.steps) for predict in (fast, model))
    error = (image - expected).norm() / expected.norm()
    print(f"after {flags.steps} steps, the image differs from PyTorch's by {error:.1e} of its norm")


if __name__ == "__main__":
    main()
