"""Continues a text with SmolLM2-135M: a prefill, then one step a token over a key-value cache."""

from generation import main

NAME = "HuggingFaceTB/SmolLM2-135M"

if __name__ == "__main__":
    main(NAME, __doc__)
