"""Handles the keywords that IREE's importers for TensorFlow and TFLite share."""

import os
from typing import Any

from refc.iree.compiler.tools import compile_str, delivered

# These keywords control, or save the IR of, steps that refc does not take.
_IGNORED = {
    *("import_extra_args", "import_type", "saved_model_tags", "use_tosa"),
    *("save_temp_tf_input", "save_temp_tfl_input", "save_temp_mid_level_input"),
}


def compile_imported(
    text: str,
    *,
    import_only: bool = False,
    save_temp_iree_input: str | os.PathLike[str] | None = None,
    **options: Any,
) -> bytes | None:
    """Compiles the imported `text`, or with `import_only` delivers the text itself."""
    if save_temp_iree_input:
        delivered(text.encode(), save_temp_iree_input)
    if import_only:
        return delivered(text.encode(), options.get("output_file"))
    return compile_str(text, **{key: x for key, x in options.items() if key not in _IGNORED})
