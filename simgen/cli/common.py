"""What all commands share: options made from settings, summaries, and exit codes."""

import atexit
import dataclasses
import functools
import gc
import inspect
import json
import logging
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from simgen.core.errors import InputError
from simgen.core.results import lines_of, plain
from simgen.core.settings_base import Floats, Settings
from simgen.runtime.inputs import one_call
from simgen.runtime.interrupts import interruptible
from simgen.runtime.limits import shortage
from simgen.runtime.parallel import Workers

Figures = Mapping[str, Any]
"""What a command returns, to be printed."""

Output = Annotated[Path, typer.Option("--output", "-o", help="File to write.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="Folder to write into.")]


def _running(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=_subject(Workers))


def _subject(kind: type[Settings]) -> str:
    """Give the heading of some settings in the help: the first sentence of their docstring."""
    return re.split(r"[.:]\s", f"{kind.__doc__} ")[0]


@dataclasses.dataclass
class _Shared:
    """The options that commands share, by the names under which the Python API takes them."""

    workers: Workers
    seed: Annotated[
        int | None, typer.Option(help="Random seed; by default drawn, shown and stored.")
    ] = None
    families: Annotated[
        Path | None,
        _running("--plugin", "Python file whose functions of time are further families."),
    ] = None
    overwrite: Annotated[bool, _running("--overwrite", "Replace an existing result.")] = False
    as_json: Annotated[bool, _running("--json", "Print the summary as JSON.")] = False


_SHARED = inspect.signature(_Shared).parameters
_INTERRUPTED = 130
_MAIN = "Main options"
_AFTER_THE_RESULT = ("quality", "read", "catalogue", "epoch_table", "seed", "output", "report")

# The flags of the running command, by the Python names of their settings.
_FLAGS: ContextVar[dict[str, list[str]]] = ContextVar("flags")


class Command(TyperCommand):
    """A command whose help gives its examples first, and then its options by subject."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the usage, the examples, the description and each subject's options."""
        text, _, examples = inspect.cleandoc(self.help or "").partition("Example: ")
        self.format_usage(ctx, formatter)
        with formatter.section("Examples"):
            for example in examples.split("Example: "):
                formatter.write(f"  {example.strip()}\n")
        formatter.write_paragraph()
        formatter.write_text(text)
        subjects: dict[str, list[Any]] = {"Arguments": [], _MAIN: []}
        for option in self.get_params(ctx):
            usual = "Arguments" if option.param_type_name == "argument" else _MAIN
            if entry := option.get_help_record(ctx):
                subjects.setdefault(getattr(option, "rich_help_panel", "") or usual, []).append(
                    entry
                )
        for subject in filter(subjects.get, subjects):
            with formatter.section(subject):
                formatter.write_dl(subjects[subject])


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Find the command, and record the flag of each of its settings for `spelled`."""
        found = super().resolve_command(ctx, args)
        flags = {}
        for option in found[1].params if found[1] else ():
            if long := [flag for flag in option.opts if flag.startswith("--")]:
                spellings = [long[0], *option.secondary_opts]
                flags[str(option.name)] = flags[long[0][2:].replace("-", "_")] = spellings
        _FLAGS.set(flags)
        return found

    def invoke(self, ctx: Any) -> Any:
        """Turn bad input, or too little disk or memory, into one message and exit code 2."""
        try:
            with interruptible(), one_call():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt as error:
            raise _stop("interrupted.", error, _INTERRUPTED) from error
        except Exception as error:
            if message := shortage(error):
                raise _stop(f"error: {message}", error, 2) from error
            if not isinstance(error, InputError | OSError):
                raise
            named = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}." if named else str(error)  # type: ignore[union-attr]
            raise _stop(f"error: {message}", error, 2) from error


def _stop(message: str, error: BaseException, code: int) -> typer.Exit:
    typer.echo(spelled(" ".join([message, *getattr(error, "__notes__", ())])), err=True)
    return typer.Exit(code)


def spelled(text: str) -> str:
    """Write each `setting` or `setting=value` as the running command's flag, if it has one."""

    def flag(match: re.Match[str]) -> str:
        on, *off = _FLAGS.get({}).get(match[1], [""])
        if not on or match[2] == "None":
            return match[0]
        if match[2] == "False":
            return off[0] if off else match[0]
        return on if match[2] in (None, "True") else on + " " + match[2].strip("\"'")

    return re.sub(r"`(\w+)(?:=([^`\n]+))?`", flag, text)


def launch(app: typer.Typer) -> None:
    """Run a program as the main process: log to stderr, and exit with 130 at once on Ctrl-C."""
    # Imports make many objects and no garbage: collecting among them is a third of a short run.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    notices = logging.getLogger("simgen")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    try:
        app()
    except KeyboardInterrupt:  # Before any command had begun.
        raise SystemExit(_INTERRUPTED) from None
    except SystemExit as ending:
        # A thread can't be stopped, and Python would wait for the end of its task.
        busy = any(t.name.startswith("ThreadPoolExecutor") for t in threading.enumerate())
        if ending.code == _INTERRUPTED and busy:
            os._exit(_INTERRUPTED)
        raise


def program(description: str, *groups: typer.Typer) -> typer.Typer:
    """Assemble a program from groups of commands."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    def show_version(asked: bool) -> None:
        if asked:
            from simgen import __version__

            typer.echo(__version__)
            raise typer.Exit

    option = typer.Option("--version", help="Print the version.", callback=show_version)

    @app.callback(help=description)
    def main(version: Annotated[bool, option] = False) -> None:
        pass

    for group in groups:
        app.add_typer(group)
    return app


def command(
    app: typer.Typer,
    *shared: str,
    main: str = "",
    omit: Collection[str] = (),
    defaults: Callable[[dict[str, Any]], dict[str, Any]] = lambda typed: {},
    cls: type[Command] = Command,
) -> Callable[[Callable[..., Figures]], Any]:
    """Make a function a command of `app`, which prints the summary that it returns.

    The command also has the options of `_Shared` that are named in `shared`, and the function
    gets their values as further keywords. A summary that has not `passed` gives exit code 1.

    Each `Settings` parameter becomes one option for each of its fields, but for those in `omit`,
    which keep their defaults. A field that several classes have is one option, which sets them all.
    Where a default depends on the options that were typed, `defaults` gives it from those.

    The help starts with each "Example: " of the function's docstring, its own options, and the
    fields named in `main`. Any other field is listed under the `_subject` of its class.
    """

    def decorate(function: Callable[..., Figures]) -> Any:
        own = inspect.signature(function).parameters
        taken = {name: p for name, p in own.items() if p.kind != p.VAR_KEYWORD}
        taken |= {name: _SHARED[name] for name in (*shared, "as_json")}
        classes = {name: p.annotation for name, p in taken.items() if _is_settings(p.annotation)}
        parameters: dict[str, inspect.Parameter] = {}
        for name, parameter in taken.items():
            if name not in classes:
                parameters[name] = parameter.replace(kind=parameter.KEYWORD_ONLY)
                continue
            for field in dataclasses.fields(classes[name]):
                if field.name not in omit and "description" in field.metadata:
                    subject = _MAIN if field.name in main.split() else _subject(classes[name])
                    parameters.setdefault(field.name, _option(field, subject))

        @functools.wraps(function)
        def run(**values: Any) -> None:
            typed = {name: value for name, value in values.items() if value is not None}
            values |= defaults(typed) | typed
            values |= {name: kind(**_given(kind, values)) for name, kind in classes.items()}
            if "families" in shared:
                from simgen.sources.registry import load_plugin

                values["families"] = load_plugin(values["families"])
            summary = function(**{name: values[name] for name in taken if name != "as_json"})
            show(summary, values["as_json"])
            if not summary.get("passed", True):
                raise typer.Exit(1)

        wrapper: Any = run
        wrapper.__signature__ = inspect.Signature(list(parameters.values()))
        wrapper.__annotations__ = {name: p.annotation for name, p in parameters.items()}
        sentence = re.split(r"(?<=\.)\s", function.__doc__ or "")[0]
        return app.command(cls=cls, short_help=sentence)(wrapper)

    return decorate


def changes(context: typer.Context, settings: Settings) -> dict[str, Any]:
    """Give those of the settings that were typed on the command line."""
    return {name: getattr(settings, name) for name in _given(type(settings), context.params)}


def refuse_unused(
    context: typer.Context, used: Iterable[Settings], when: str, also: Iterable[str] = ()
) -> None:
    """Refuse a setting that was typed, but belongs to none of those that are `used`."""
    wanted = {name for settings in (*used, Workers()) for name in vars(settings)}
    own = inspect.signature(inspect.unwrap(context.command.callback)).parameters  # type: ignore[arg-type]
    wanted |= {*also, *own, *_SHARED}
    for name, value in context.params.items():
        if value is not None and name not in wanted:
            raise InputError(f"--{name.replace('_', '-')} has no effect {when}; leave it out.")


def _is_settings(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Settings)


def _is_list(field: dataclasses.Field[Any]) -> bool:
    return field.type == Floats or Ellipsis in get_args(field.type)


def _option(field: dataclasses.Field[Any], subject: str) -> inspect.Parameter:
    """Make an option that is None unless typed, with the field's default in its help."""
    text, default = field.metadata["description"], field.default
    kind: Any = str if _is_list(field) or str in get_args(field.type) else field.type
    if default not in (None, ()):
        items = default if isinstance(default, tuple) else (default,)
        shown = ",".join(f"{item:g}" if isinstance(item, float) else str(item) for item in items)
        text += f"  [default: {shown}]"
    metavar = "A,B,..." if _is_list(field) else None
    option = typer.Option(help=text, metavar=metavar, rich_help_panel=subject)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _given(kind: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    typed = [f for f in dataclasses.fields(kind) if f.init and values.get(f.name) is not None]
    return {f.name: _split(f, values[f.name]) if _is_list(f) else values[f.name] for f in typed}


def _split(field: dataclasses.Field[Any], text: str) -> Any:
    convert = get_args(field.type)[0]
    try:
        items = tuple(convert(item.strip()) for item in text.split(",") if item.strip())
    except ValueError as error:
        option = field.name.replace("_", "-")
        raise InputError(f"--{option} takes numbers with commas between, not '{text}'.") from error
    return items[0] if field.type == Floats and len(items) == 1 else items


def show(summary: Figures, as_json: bool) -> None:
    """Print a command's summary, for people or for scripts, with the result first."""
    last = {name: summary[name] for name in _AFTER_THE_RESULT if name in summary}
    result = {name: value for name, value in summary.items() if name not in last}
    content = _notes_spelled(plain(result | last))
    typer.echo(json.dumps(content, indent=2) if as_json else "\n".join(lines_of(content)))


def _notes_spelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {spelled(key): _notes_spelled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_notes_spelled(item) for item in value]
    return spelled(value) if isinstance(value, str) else value
