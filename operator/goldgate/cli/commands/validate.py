"""`goldgate validate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from goldgate.cli.options import FieldOption, SheetOption, field_mapping
from goldgate.cli.output import ExitCode, Format, OutputOption, print_json, print_table, progress
from goldgate.manifests.nonsense import TRICKS
from goldgate.manifests.validation import validate_manifests


def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Manifests, folders of them, or files of cases.", show_default=False),
    ] = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", help="Another way to give a path, as with kubectl."),
    ] = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="Also read remote golden sets.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    training_data: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Refuse cases that are in this file. May be repeated."),
    ] = None,
    field: FieldOption = None,
    sheet: SheetOption = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if not (given := [*(paths or []), *(filename or [])]):
        raise typer.BadParameter("give a manifest, a folder or a file of cases")
    result = validate_manifests(
        given,
        fetch=fetch,
        fields=field_mapping(field or []),
        sheet=sheet,
        training_data=training_data or [],
    )
    valid = not result.errors and not (strict and result.warnings)
    if output is Format.JSON:
        print_json({"valid": valid} | vars(result))
    elif valid:
        _show(result.resources)
    for caution in result.cautions:
        progress(f"caution: {caution}")
    for warning in result.warnings:
        progress(f"warning: {warning}")
    for error in result.errors:
        progress(f"error: {error}")
    if not valid:
        raise typer.Exit(ExitCode.INVALID)


def _show(resources: list[dict[str, Any]]) -> None:
    def nonsense(resource: dict[str, Any]) -> str | None:
        return None if resource.get("nonsense") is None else f"{resource['nonsense']:.2f}"

    rows = ([r["kind"], r["name"], r.get("cases"), nonsense(r), r["file"]] for r in resources)
    print_table(("KIND", "NAME", "CASES", "NONSENSE", "FILE"), rows)
    for resource in resources:
        if (trick := resource.get("trick")) and trick["score"]:
            print(
                f"With no model, {resource['name']} scores {trick['score']:.2f}"
                f" by {TRICKS[trick['name']]}."
            )
        if judged := resource.get("judgedCases"):
            progress(
                f"No server was called, so NONSENSE leaves out the cases of {resource['name']} that"
                f" are graded by a judge, an end state or your agent ({judged}). A run grades their"
                " decoys too."
            )
