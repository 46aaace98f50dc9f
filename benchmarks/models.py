"""PyTorch models as they come. Each function returns a module and its keyword arguments.

Those that call `pretrained` come from Hugging Face. The others have random weights, and batch norms
that have seen data.
"""

import torch
import transformers
from torch import nn
from transformers import AutoModel


class FirstResult(nn.Module):
    """Calls a model with its keyword arguments in order, as an export needs."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def pretrained(name):
    return AutoModel.from_pretrained(name, dtype=torch.float32)


def untrained(model, inputs):
    """Runs one step of training, so that the batch norms keep activations near 1."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(**inputs)
    return model.eval(), inputs


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length * 7 // 8 :] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def images(batch, size=224):
    return {"pixel_values": torch.randn(batch, 3, size, size)}


def minilm():
    return pretrained("sentence-transformers/all-MiniLM-L6-v2"), text(1, 32)


def bert():
    return pretrained("google-bert/bert-base-uncased"), text(1, 128)


def resnet50():
    return pretrained("microsoft/resnet-50"), images(1)


def whisper_encoder():
    return pretrained("openai/whisper-tiny").encoder, {"input_features": torch.randn(1, 80, 3000)}


def mobilenet_v2():
    return untrained(AutoModel.from_config(transformers.MobileNetV2Config()), images(1))


def smollm2_prompt():
    model = pretrained("HuggingFaceTB/SmolLM2-135M")
    model.config.use_cache = False
    return model, text(1, 200)


def vit_small():
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    return AutoModel.from_config(transformers.ViTConfig(**sizes)), images(1)


def convnext_tiny():
    config = transformers.ConvNextConfig(layer_scale_init_value=0.1)
    return AutoModel.from_config(config), images(1)


def resnet18_batch():
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    return untrained(AutoModel.from_config(config), images(8))


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(self.block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs, outputs):
        layers = []
        for n in (inputs, outputs):
            layers += nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
        return nn.Sequential(*layers)

    def forward(self, pixel_values):
        skips = [self.down[0](pixel_values)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return (self.head(x),)


def unet():
    return untrained(UNet(), images(1, 192))


COMMON = [minilm, bert, resnet50, whisper_encoder, mobilenet_v2]
WORKLOADS = [smollm2_prompt, vit_small, convnext_tiny, resnet18_batch, unet]
