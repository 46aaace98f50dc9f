"""Compares Hugging Face architectures under refc with eager PyTorch: tiny, random, as they come.

Each runs through `refc.jit` and `torch.compile`. Some also train, and some are exported with
dynamic sizes and run in a process without PyTorch. A fall back counts as a failure. It needs
`pip install transformers`, downloads nothing, and exits with 1 if anything differs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import refc

VOCABULARY = 99
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 4e-2}  # These are shares of the result's norm.
WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = WIDTHS | {"intermediate_size": 48}
TEXT = ENCODER | {"vocab_size": VOCABULARY}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0}
VISION = ENCODER | {"image_size": 32, "patch_size": 8}
BOTH_HALVES = {"d_model": 32, "vocab_size": VOCABULARY, "decoder_start_token_id": 1} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
T5 = {"d_model": 32, "num_layers": 2, "num_heads": 4, "d_kv": 8, "d_ff": 48}
T5 |= {"vocab_size": VOCABULARY, "decoder_start_token_id": 0}
WITHOUT_PYTORCH = """
import sys, numpy, refc
main = refc.load(sys.argv[1]).main
for path in sys.argv[2:]:
    numpy.save(path + ".npy", main.results(*numpy.load(path).values())[0])
assert "torch" not in sys.modules
"""


def text(batch=2, length=7):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length - length // 3 :] = 0
    return {"input_ids": torch.randint(3, VOCABULARY - 1, (batch, length)), "attention_mask": mask}


def tokens():
    return {"input_ids": text()["input_ids"]}


def translation():
    return text() | {"decoder_input_ids": text(length=5)["input_ids"]}


def pictures():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def waves():
    return {"input_values": torch.randn(2, 400)}


def speech():
    return {"input_features": torch.randn(2, 8, 40), "decoder_input_ids": tokens()["input_ids"]}


def pictures_in_text():
    inputs = text(length=23)
    inputs["input_ids"][:, 1:17] = VOCABULARY - 1  # Each patch has a token.
    return inputs | pictures()


class Architecture(NamedTuple):
    model: str
    settings: dict
    inputs: Callable[..., dict]
    trains: bool = False
    exports: bool = False


ARCHITECTURES = {
    "bert": Architecture("BertForMaskedLM", TEXT, text, trains=True, exports=True),
    "roberta": Architecture("RobertaForSequenceClassification", TEXT, text, exports=True),
    "distilbert": Architecture("DistilBertModel", TEXT | {"hidden_dim": 48}, text, exports=True),
    "albert": Architecture("AlbertModel", TEXT | {"embedding_size": 16}, text, exports=True),
    "deberta": Architecture(
        "DebertaV2Model",
        TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
        text,
    ),
    "gpt2": Architecture(
        "GPT2LMHeadModel", WIDTHS | {"vocab_size": VOCABULARY}, text, trains=True, exports=True
    ),
    "llama": Architecture("LlamaForCausalLM", DECODER, text, trains=True, exports=True),
    "qwen3": Architecture("Qwen3ForCausalLM", DECODER | {"head_dim": 8}, text, exports=True),
    "gemma2": Architecture(
        "Gemma2ForCausalLM", DECODER | {"head_dim": 8, "sliding_window": 4}, text
    ),
    "phi": Architecture("PhiForCausalLM", DECODER, text, exports=True),
    "bloom": Architecture("BloomForCausalLM", WIDTHS | {"vocab_size": VOCABULARY}, text),
    "mamba": Architecture(
        "MambaForCausalLM",
        {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4, "vocab_size": VOCABULARY},
        tokens,
    ),
    "mixtral": Architecture(
        "MixtralForCausalLM", DECODER | {"num_local_experts": 4}, text, trains=True
    ),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        T5,
        translation,
        trains=True,
    ),
    "bart": Architecture("BartForConditionalGeneration", BOTH_HALVES, translation),
    "vit": Architecture("ViTForImageClassification", VISION, pictures, trains=True),
    "dinov2": Architecture("Dinov2Model", VISION | {"image_size": 48}, pictures),
    "swin": Architecture(
        "SwinModel",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        pictures,
    ),
    "resnet": Architecture(
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        pictures,
        trains=True,
    ),
    "convnext": Architecture(
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_scale_init_value": 0.5},
        pictures,
        trains=True,
    ),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation",
        {"hidden_sizes": [8, 8, 10, 16], "depths": [1] * 4, "decoder_hidden_size": 16},
        pictures,
    ),
    "whisper": Architecture(
        "WhisperForConditionalGeneration",
        BOTH_HALVES | {"num_mel_bins": 8, "max_source_positions": 20, "pad_token_id": 0},
        speech,
    ),
    "wav2vec2": Architecture(
        "Wav2Vec2ForCTC",
        TEXT | {"conv_dim": [16] * 2, "conv_stride": [5, 2], "conv_kernel": [10, 3]},
        waves,
    ),
    "clip": Architecture(
        "CLIPModel", {"text_config": TEXT, "vision_config": VISION}, lambda: text() | pictures()
    ),
    "llava": Architecture(
        "LlavaForConditionalGeneration",
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": VISION | {"model_type": "clip_vision_model"},
            "image_token_index": VOCABULARY - 1,
        },
        pictures_in_text,
    ),
}


class Case:
    """Holds one model, with the same weights and inputs each time."""

    def __init__(self, name, target=None, device="cpu", dtype=torch.float32):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.architecture, self.target = ARCHITECTURES[name], target
        kind = getattr(transformers, self.architecture.model)
        config = kind.config_class(**self.architecture.settings)
        self.model, self.tolerance = kind(config).to(device, dtype).eval(), TOLERANCES[dtype]
        self.inputs = {
            key: x.to(device, dtype if x.is_floating_point() else None)
            for key, x in self.architecture.inputs().items()
        }

    def compiled(self):
        return torch.compile(self.model, backend="refc", options={"target": self.target})

    @torch.no_grad()
    def jit(self):
        fast = refc.jit(self.model, target=self.target)
        return error_of(fast(**self.inputs), self.model(**self.inputs))

    @torch.no_grad()
    def compile(self):
        return error_of(self.compiled()(**self.inputs), self.model(**self.inputs))

    def train(self):
        """Compares the gradients. Dropout stays off, since refc draws other numbers."""
        for part in self.model.modules():
            part.training = isinstance(part, torch.nn.BatchNorm2d)
        weights, gradients = list(self.model.parameters()), []
        for model in (self.compiled(), self.model):
            loss = model(**self.inputs).logits.float().log_softmax(-1)[..., 1].mean()
            parts = torch.autograd.grad(loss, weights, materialize_grads=True)
            gradients.append(torch.cat([x.flatten() for x in parts]))
        return error_of(*gradients)

    @torch.no_grad()
    def export(self):
        sizes = {0: Dim("batch"), 1: Dim("length", max=256)}
        shapes = dict.fromkeys(self.inputs, sizes)
        target = self.target or "cpu"
        artifact = refc.export(self.model, (), self.inputs, dynamic_shapes=shapes, target=target)
        calls = [self.architecture.inputs(*shape) for shape in ((3, 11), (1, 4), (2, 1))]
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "model.refc")).write_bytes(artifact)
            paths = [f"{folder}/{number}.npz" for number in range(len(calls))]
            for path, inputs in zip(paths, calls, strict=True):
                np.savez(path, **inputs)
            subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH, file, *paths], check=True)
            results = [torch.from_numpy(np.load(f"{path}.npy")) for path in paths]
        return error_of(results, [self.model(**inputs)[0] for inputs in calls])


def tensors_in(value):
    """Yields the tensors in a value, including those that a cache holds."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Tensor):
            yield leaf.detach().double()
        elif hasattr(leaf, "__dict__") and not isinstance(leaf, type):
            yield from tensors_in(vars(leaf))


def error_of(results, expected):
    """Returns the greatest error, as a share of a tensor's norm."""
    errors = []
    for mine, theirs in zip(tensors_in(results), tensors_in(expected), strict=True):
        assert mine.shape == theirs.shape, f"{mine.shape} is not {theirs.shape}"
        errors.append((mine - theirs).norm().item() / (theirs.norm().item() or 1))
    return float(np.max(errors))


def verdict(case, way):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", refc.FallbackWarning)
            error = getattr(case, way)()
    except Exception as failure:
        return False, f"{type(failure).__name__}: {failure}"[:600]
    return error <= case.tolerance, f"within {error:.1e}"


def main():
    ways = ["jit", "compile", "train", "export"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(ARCHITECTURES))
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--target", help="default: cpu, or cuda for its tensors")
    parser.add_argument("--device", default="cpu", help="where PyTorch keeps the tensors")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(ARCHITECTURES):
        parser.error(f"there is no model {unknown.pop()}")
    transformers.logging.set_verbosity_error()

    has_failed = False
    for name in flags.names or ARCHITECTURES:
        wanted = {"train": ARCHITECTURES[name].trains, "export": ARCHITECTURES[name].exports}
        for way in (way for way in flags.ways if wanted.get(way, True)):
            case = Case(name, flags.target, flags.device, getattr(torch, flags.dtype))
            start = time.perf_counter()
            holds, finding = verdict(case, way)
            seconds = time.perf_counter() - start
            print(
                f"{'ok' if holds else 'FAILED':6} {name}, {way}: {finding} ({seconds:.0f} s)",
                flush=True,
            )
            has_failed |= not holds
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
