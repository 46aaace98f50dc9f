"""The read phase turns each form in which a program arrives into the one that refc works on.

`parser/` reads text and `bytecode/` reads bytecode, and both look names up in `context.py`. They
give a module as it was written. The passes of this folder, which `pipeline.py` lists, then bring it
into one spelling. They run before the verifier, so each leaves alone what it does not recognise.

To read something new, use the first of these that is enough:

- An op that has only another name gets a line in `context.py`.
- An op that equals others gets a class in `dialects/`, and a pattern in `legalize_ops.py`.
- Anything else gets a pass of its own.
"""
