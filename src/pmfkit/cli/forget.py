"""`pmfkit forget`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.fitting import Lists, NewModelPath, check_model_output
from pmfkit.cli.shared.options import Items, ModelPath, Quiet, Users
from pmfkit.cli.shared.output import note
from pmfkit.errors import PmfkitError


def forget(
    model: ModelPath,
    output: NewModelPath,
    users: Users = None,
    items: Items = None,
    all_users: Annotated[
        bool, typer.Option("--all-users", help="Keep only the item side, which serves visitors and similar items.")
    ] = False,
    lists: Lists = True,
    quiet: Quiet = False,
) -> None:
    """Remove users and items from a model, with their ratings. -o may be MODEL itself, except with --all-users."""
    check_model_output("--output", output, [model] if all_users else [])
    if not (users or items or all_users):
        raise PmfkitError("there is nothing to forget: give --user, --item or --all-users")
    old = pmfkit.load(model)
    new = old.forget(users, items) if users or items else old
    new.save(output, users=not all_users, lists=lists)
    if not quiet:
        users_gone = len(old.users) - (0 if all_users else len(new.users))
        items_gone = len(old.items) - len(new.items)
        note(f"Saved {output} without {users_gone:,} users and {items_gone:,} items")
