"""The command line: parse, call the library, render. Commands import the library only when they run."""

import gc
import sys
import warnings
from typing import Annotated

import typer

from pmfkit import __version__
from pmfkit.cli import (
    complete,
    cross_validate,
    demo,
    draws,
    evaluate,
    events,
    explain,
    fit,
    forget,
    info,
    predict,
    recommend,
    recommend_users,
    report,
    score,
    serve,
    similar,
    split,
    update,
)
from pmfkit.cli.shared.output import note
from pmfkit.cli.shared.streams import standard_streams
from pmfkit.errors import PmfkitError, PmfkitWarning

app = typer.Typer(
    help="Probabilistic matrix factorization: predict ratings with honest intervals, and recommend.",
    rich_markup_mode=None,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    demo.demo,
    fit.fit,
    predict.predict,
    draws.draws,
    recommend.recommend,
    recommend_users.recommend_users,
    score.score,
    similar.similar,
    explain.explain,
    update.update,
    forget.forget,
    info.info,
    evaluate.evaluate,
    cross_validate.cross_validate,
    report.report,
    serve.serve,
    split.split,
    events.events,
    complete.complete,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version or context.invoked_subcommand is None:
        typer.echo(f"pmfkit {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit status. Whatever the user can put right is one line on stderr."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        note(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", PmfkitWarning)
        warnings.showwarning = show
        try:
            status = app(arguments, prog_name="pmfkit", standalone_mode=False)
            sys.stdout.flush()
            return status or 0
        except PmfkitError as error:
            note(f"error: {error}")
        except typer.TyperException as error:
            note(f"error: {error.format_message()}")
            return 2
        except MemoryError:
            note("error: out of memory")
        except BrokenPipeError:  # The reader has had enough, as `head` does.
            pass
        except OSError as error:
            note(f"error: {error.strerror or error}")
    return 1


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # A command is mostly imports, whose objects are never garbage. Searching them is a tenth of its time.
    gc.set_threshold(200_000)
    with standard_streams():
        status = run()
    gc.freeze()
    sys.exit(status)
