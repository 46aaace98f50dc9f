"""Stands in for `iree.compiler.tf`. The variables of a `tf.Module` or SavedModel become globals."""

from collections.abc import Collection, Sequence
from enum import Enum
from importlib.util import find_spec
from typing import Any

from refc.files import AnyPath
from refc.iree.compiler import tools
from refc.iree.compiler.tools import CompilerToolError, as_tool_errors, compile_imported
from refc.lowering.text import to_text

DEFAULT_TESTING_BACKENDS = tools.DEFAULT_TESTING_BACKENDS


class ImportType(Enum):
    OBJECT_GRAPH = V2 = "savedmodel_v2"
    SIGNATURE_DEF = V1 = "savedmodel_v1"


def is_available() -> bool:
    return find_spec("tensorflow") is not None


def compile_module(
    module: Any,
    saved_model_dir: AnyPath | None = None,
    *,
    exported_names: Sequence[str] = (),
    **options: Any,
) -> bytes | None:
    """Compiles the named `tf.function`s, or all with a signature. `saved_model_dir` gets a copy."""
    from refc.frontends.tensorflow.export import tf
    from refc.frontends.tensorflow.modules import functions_of, program_of

    names = [exported_names] if isinstance(exported_names, str) else exported_names
    with as_tool_errors():
        program = program_of(module, functions_of(module, names))
    if saved_model_dir:
        tf.saved_model.save(module, saved_model_dir)
    return compile_imported(to_text(program, locations=True), **options)


def compile_saved_model(
    saved_model_dir: AnyPath,
    *,
    import_type: ImportType | str = ImportType.OBJECT_GRAPH,
    saved_model_tags: Collection[str] = (),
    **options: Any,
) -> bytes | None:
    """Works like `compile_module`. With `SIGNATURE_DEF`, it compiles the model's signatures."""
    from refc.frontends.tensorflow.export import tf

    name = import_type.name if isinstance(import_type, ImportType) else import_type.upper()
    if name not in ImportType.__members__:
        raise CompilerToolError(f"import_type is one of {', '.join(ImportType.__members__)}")
    try:
        loaded = tf.saved_model.load(saved_model_dir, list(saved_model_tags) or None)
    except (OSError, RuntimeError, ValueError) as error:
        raise CompilerToolError(f"cannot load {saved_model_dir}: {error}") from None
    if ImportType[name] is ImportType.SIGNATURE_DEF:
        for key, signature in loaded.signatures.items():
            setattr(loaded, key, signature)
        options["exported_names"] = options.get("exported_names") or list(loaded.signatures)
    return compile_module(loaded, **options)
