"""Speaks a sentence's phonemes with a Piper voice, into a WAV file.

pip install '.[onnx]' huggingface_hub
python examples/onnx/speak.py "$(espeak-ng -q --ipa -v en-us 'Hello, world.')" -o hello.wav
"""

import argparse
import json
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import refc

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
START, GAP, END = "^", "_", "$"  # Piper marks a sentence's ends, and puts a gap after each phoneme.


def settings_of(voice):
    return json.loads(Path(hf_hub_download(REPOSITORY, f"{voice}.json")).read_bytes())


def inputs_of(phonemes, settings):
    """Returns the model's inputs by name. The scales are of its noise, tempo and rhythm."""
    numbers = settings["phoneme_id_map"]
    symbols = unicodedata.normalize("NFD", " ".join(phonemes.split()))
    if unknown := set(symbols) - numbers.keys():
        raise SystemExit(f"the voice has no phoneme {' or '.join(sorted(unknown))}")
    ids = [number for symbol in GAP.join([START, *symbols, END]) for number in numbers[symbol]]
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("phonemes", nargs="?", default=PHONEMES, help="in eSpeak's IPA")
    parser.add_argument("-o", "--output", default="speech.wav")
    parser.add_argument("--voice", default=VOICE, help="a file of the repository, of one speaker")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    settings = settings_of(flags.voice)
    inputs = inputs_of(flags.phonemes, settings)
    model = refc.load(refc.compile_file(hf_hub_download(REPOSITORY, flags.voice), [flags.target]))
    samples, rate = model.main(**inputs).ravel(), settings["audio"]["sample_rate"]
    with wave.open(flags.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))  # It has one channel of two-byte samples.
        file.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"{flags.output} has {len(samples) / rate:.1f} seconds of speech")


if __name__ == "__main__":
    main()
