"""`transformers-cfg serve`: any engine's model behind OpenAI's API."""

import argparse
import os
import sys

from .listening import add_address_arguments, needs_extra, reserve, url_of
from .models import add_model_arguments, load_from_arguments
from .options import AddParser, add_schema_choice, whole_number

_KEY_VARIABLE = "TRANSFORMERS_CFG_API_KEY"


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("serve", help="serve a model behind an OpenAI-compatible API")
    add_model_arguments(parser)
    add_address_arguments(parser, 8000)
    add = parser.add_argument
    add("--name", help="what clients call the model; default: as in --model")
    add("--api-key", help=f"clients must send it; default: ${_KEY_VARIABLE}, or none")
    for name, least, default, what in [
        ("--max-tokens", 1, 1024, "new tokens for one choice"),
        ("--max-body", 1, 2**20, "bytes in one request"),
        ("--max-batch", 1, 8, "requests that are served at once, where the model can batch them"),
        ("--max-queue", 0, 32, "requests that may wait"),
        ("--read-timeout", 1, 30, "seconds for a request's headers, and again for its body"),
    ]:
        add(name, type=whole_number(least), default=default, help=f"{what}; default: {default}")
    add_schema_choice(add, "key_order")
    add(
        "--overruled-as",
        choices=("stop", "length"),
        default="stop",
        help="the finish_reason of an answer that the token budget overruled; default: stop",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    key = os.environ.get(_KEY_VARIABLE) if arguments.api_key is None else arguments.api_key
    if key is not None and not key.strip():  # as from a shell variable that is not set
        raise ValueError(f"the API key is empty; give one, or drop --api-key and {_KEY_VARIABLE}")
    needs_extra("server", "fastapi", "uvicorn")
    from transformers_cfg._server.app import create_app
    from transformers_cfg._server.connections import Server
    from transformers_cfg._server.service import Settings

    settings = Settings(
        arguments.name or arguments.model,
        key and key.strip(),
        arguments.max_body,
        arguments.max_tokens,
        arguments.max_queue,
        arguments.read_timeout,
        arguments.key_order,
        max_batch=arguments.max_batch,
        overruled_as=arguments.overruled_as,
        may_widen=not {"dtype", "torch_dtype"} & dict(arguments.load_option).keys(),
    )
    with reserve(arguments.host, arguments.port, is_guarded=bool(key)) as listener:
        app = create_app(*load_from_arguments(arguments), settings)
        listener.listen()
        print(app.state.service.summary, file=sys.stderr)
        print(f"Serving {settings.name} at {url_of(listener)}/v1", file=sys.stderr, flush=True)
        Server(app, settings.read_timeout).run([listener])
    return 0
