"""A flag for each option of a route, from the schema that the route checks them with.

Their values are passed on as text, so the command has no checks of its own. The schemas load only for a command that
has such flags.
"""

import inspect
import typing
from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

_METAVARS = {int: "INTEGER", float: "NUMBER"}
_WITH_A_FILE = {"A column, or a list:": "A column:", " Not needed with `y`.": "", "`X`, or of ": ""}
_OUTPUTS = {
    "probabilities": "The columns that hold another model's probabilities.",
    "logits": "The columns that hold another model's logits.",
}


def with_options_of(schema: str) -> type[TyperCommand]:
    """Make a command with a flag for each option of a request. It finds those given in its context's `obj`."""

    class Command(TyperCommand):
        _added: tuple[str, ...] = ()

        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            if not self._added:
                flags = _flags(schema)
                self.params, self._added = [*self.params, *flags], tuple(flag.name for flag in flags)
            ctx.token_normalize_func = lambda flag: flag.replace("_", "-")  # `--l1_ratio`, as the route spells it.
            rest = super().parse_args(ctx, args)
            given = {name: ctx.params.pop(name) for name in self._added}
            ctx.obj = {name: value for name, value in given.items() if value not in (None, (), [])}
            return rest

    return Command


def _flags(schema: str) -> list[Any]:
    """Make the flags of a request's options. Typer makes flags only of a function's parameters."""

    def function() -> None: ...

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _annotations(schema)
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    holder.command()(function)
    return list(typer.main.get_command(holder).params)


def _annotations(name: str) -> Iterator[tuple[str, Any]]:
    from betahat.api.schemas import queries, requests
    from betahat.client.bodies import as_text
    from betahat_models.core.declared import alternatives

    schema = getattr(queries if name.endswith("Query") else requests, name)
    for field in (field for group in schema.option_groups for field in fields(group)):
        kinds, about = alternatives(schema.option_types()[field.name]), field.metadata["about"]
        for words, instead in _WITH_A_FILE.items():
            about = about.replace(words, instead)
        if field.default is not None:
            about += f" [default: {as_text(field.default)}]"
        choices = [choice for kind in kinds if typing.get_origin(kind) is Literal for choice in typing.get_args(kind)]
        lists = [kind for kind in kinds if typing.get_origin(kind) is list]
        if kinds == (bool,):
            yield field.name, Annotated[bool | None, typer.Option(help=about)]
        elif list[str] in lists or (lists and str not in kinds):
            yield field.name, Annotated[list[str] | None, typer.Option(help=about, metavar="A,B")]
        else:
            metavar = "|".join([*(_METAVARS[kind] for kind in kinds if kind in _METAVARS), *choices])
            yield field.name, Annotated[str | None, typer.Option(help=about, metavar=None if str in kinds else metavar)]
    for output, about in _OUTPUTS.items():
        if output in schema.data_fields() and output not in schema.option_types():
            yield output, Annotated[list[str] | None, typer.Option(help=about, metavar="A,B")]
