"""The pca-ops command. Its options are generated from the specs, which also validate them."""

import gc
import inspect
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import Field, fields
from typing import Any

import typer

import pca_ops
from pca_ops.cli import display
from pca_ops.cli.commands import COMMANDS, Command
from pca_ops.spec import values
from pca_ops.spec.errors import ArgumentError, DriftError, PCAError

FAILED, WRONG_USAGE, DRIFTED = 1, 2, 3

app = typer.Typer(
    help="Principal component analysis on warehouse tables: exact, atomic and flat in memory.",
    epilog=f"\b\nExample:\n  pca-ops fit-transform {COMMANDS['fit-transform'].example}",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which hold passwords
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pca-ops {pca_ops.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the release and exit."),
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Collecting garbage among the libraries' objects, as they load and at exit, takes a fifth of a second.
    gc.set_threshold(200_000)
    try:
        app(prog_name="pca-ops")
    finally:
        gc.freeze()


def _option(field: Field) -> inspect.Parameter:
    about, flag = field.metadata, field.name.replace("_", "-")
    note = " Required." if about["required"] else ""
    if field.default not in (None, (), False, 0):
        note = f" Default: {str(field.default).lower()}."
    if about["parse"] is values.boolean:
        kind, option = bool, typer.Option(None, f"--{flag}/--no-{flag}", help=about["help"] + note)
    elif about["parse"] is values.names:
        kind, option = list[str], typer.Option(None, f"--{flag}", help=about["help"], metavar="A,B")  # type: ignore[assignment]
    else:
        kind, option = str, typer.Option(None, f"--{flag}", help=about["help"] + note, metavar="VALUE")  # type: ignore[assignment]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)


def _callback(name: str, command: Command) -> Callable[..., None]:
    def callback(as_json: bool, **arguments: Any) -> None:
        for key, value in arguments.items():
            if isinstance(value, list):  # an option for a list may be given more than once
                arguments[key] = [name for each in value for name in _names(key, each)]
        try:
            command.spec.parse(**arguments)  # before the slow imports
            display.show(name, _run(command.job, arguments), arguments, as_json=as_json)
        except DriftError as error:
            display.show(name, error.result, arguments, as_json=as_json)
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(DRIFTED) from None
        except PCAError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(WRONG_USAGE if isinstance(error, ArgumentError) else FAILED) from None

    as_json = typer.Option(False, "--json", help="Print the result as one JSON object.")
    last = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=as_json, annotation=bool)
    callback.__signature__ = inspect.Signature([*map(_option, fields(command.spec)), last])  # type: ignore[attr-defined]
    return callback


def _names(option: str, typed: str) -> tuple[str, ...]:
    try:
        return () if values.is_blank(typed) else values.names(typed)
    except ValueError as expected:
        raise typer.BadParameter(f"{option} must be {expected}, not {typed!r}.") from None


def _run(job: str, arguments: dict[str, Any]) -> Any:
    _NoPandas.settle()
    function = getattr(pca_ops, job)
    # On a thread, because a driver call on this one would hold Ctrl-C back until its query ended.
    with display.watched() as run, ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, run=run, **arguments)
        try:
            wait([future])
        except KeyboardInterrupt:
            while not future.done():
                run.cancel()
                wait([future], timeout=0.5)
        return future.result()


class _NoPandas:
    """Arrow looks for pandas once, at its first conversion. Importing it takes 0.3 s, and no command needs it."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    @classmethod
    def settle(cls) -> None:
        import pyarrow

        sys.meta_path.insert(0, cls)
        pyarrow.scalar(0)
        sys.meta_path.remove(cls)


for _name, _command in COMMANDS.items():
    _example = f"\b\nExample:\n  pca-ops {_name} {_command.example}"
    app.command(_name, help=_command.help, epilog=_example)(_callback(_name, _command))
