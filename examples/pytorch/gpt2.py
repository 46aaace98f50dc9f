"""Continues a text with GPT-2."""

from generation import main

NAME = "openai-community/gpt2"

if __name__ == "__main__":
    main(NAME, __doc__)
