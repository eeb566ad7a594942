"""The registry of backends, which finds the one for a model or for an engine's name.

Each module of `transformers_cfg.adapters` is named after its engine, and has a `_Backend`.
"""

import pkgutil
from importlib import import_module
from typing import Any, TypeVar

from .backend import Backend, Messages

_ADAPTERS = "transformers_cfg.adapters"
_PACKAGES = {"mamba": "mamba_ssm"}  # where an adapter's name is shorter than its engine's

_B = TypeVar("_B", bound=type[Backend])
_registered: list[type[Backend]] = []  # the newest first


def register_backend(backend: _B) -> _B:
    """Lets `generate` and `stream` take the models that a `backend` class handles.

    It is asked before the built-in ones and those registered earlier. The class is returned, so
    this can decorate it; `Backend` has the example. Anything else raises a `TypeError`.

    >>> register_backend(object)
    Traceback (most recent call last):
    TypeError: expected a subclass of transformers_cfg.Backend, not <class 'object'>
    """
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise TypeError(f"expected a subclass of transformers_cfg.Backend, not {backend!r:.60}")
    _registered.insert(0, backend)
    return backend


def engine_names() -> list[str]:
    """The built-in engines, as the command line names them. None of them is imported."""
    modules = pkgutil.iter_modules(import_module(_ADAPTERS).__path__)
    return sorted({each.name.replace("_", ".") for each in modules if each.name[0] != "_"})


def backend_class(name: str) -> type[Backend]:
    """The backend of a built-in engine, or the one that `module:Class` names and registers."""
    if name in engine_names():
        name = f"{_ADAPTERS}.{name.replace('.', '_')}:_Backend"
        built_in: type[Backend] = pkgutil.resolve_name(name)
        return built_in
    try:
        own: type[Backend] = register_backend(pkgutil.resolve_name(name))
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot use the engine {name} ({error}); give {', '.join(engine_names())}, or a "
            "Backend as module:Class"
        ) from None
    return own


def backend_for(model: Any, tokenizer: Any = None) -> Backend:
    """An instance of the first backend that handles the model.

    A built-in one is asked only if its engine defines a base class of the model, so that no other
    engine is imported.
    """
    for backend in _registered:
        if backend.handles(model):
            return backend(model, tokenizer)
    plain = getattr(model, "_orig_mod", model)  # what `torch.compile` wrapped
    names = {_PACKAGES.get(name, name.replace(".", "_")): name for name in engine_names()}
    packages = dict.fromkeys(cls.__module__.partition(".")[0] for cls in type(plain).__mro__)
    asked = [backend_class(names[package]) for package in packages if package in names]
    if not asked:
        raise TypeError(
            f"expected a loaded model of one of these engines: {', '.join(names.values())}; "
            f"not a {type(model).__name__}"
        )
    # If none handles it, the first one's constructor says what it expected.
    return next((cls for cls in asked if cls.handles(model)), asked[0])(model, tokenizer)


def as_prompt(model: Any, tokenizer: Any, text: str) -> str | Messages:
    """A user's message if the model has a chat template, and else the text itself."""
    is_chat = backend_for(model, tokenizer).has_chat_template
    return [{"role": "user", "content": text}] if is_chat else text
