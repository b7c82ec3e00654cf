"""opviz compare"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def compare(
    actual: Annotated[Path, Argument(help="The kernel's dump, or a folder of dumps.")],
    golden: Annotated[
        Path | None,
        Argument(
            help="A file, a folder or a saved case. Leave it out if the dumps are in the case's folder."
        ),
    ] = None,
    dtype: Annotated[str | None, Option(help="Of raw files.", show_default="the other file's")] = None,
    shape: Annotated[
        str | None, Option(help="The logical shape, such as 40,50.", show_default="the other file's")
    ] = None,
    format: Annotated[str | None, Option(help="The actual file's layout, such as NZ.")] = None,
    c0: Annotated[int | None, Option(help="That layout's C0.", show_default="32 bytes")] = None,
    golden_dtype: Annotated[str | None, Option(help="Of a raw golden file, if it differs.")] = None,
    golden_format: Annotated[str | None, Option(help="The golden file's layout.")] = None,
    name: Annotated[str | None, Option(help="One tensor of a file, or one output of a case.")] = None,
    rtol: Annotated[float | None, Option(help="Relative tolerance.", show_default="by dtype")] = None,
    atol: Annotated[float | None, Option(help="Absolute tolerance.", show_default="rtol · rms")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare a kernel's results with the golden ones, and name the mistake.

    Exits with 0 if all pass, 1 if any differs, and 2 if any input is bad.
    """
    import opviz as ov
    from opviz.diagnosis.pairs import Reading, pairs

    results, errors = {}, {}
    try:
        sizes = None if shape is None else _sizes(shape)
        reading = Reading(dtype, sizes, format, c0, golden_dtype, golden_format, name)
        found = pairs(actual.expanduser(), golden and golden.expanduser(), reading)
    except (OSError, ValueError) as cause:
        found, errors = {}, {str(actual): str(cause)}
    for label, load in found.items():
        try:
            pair = load()
            results[label] = ov.compare(pair.actual, pair.golden, rtol=rtol, atol=atol, output=pair.output)
        except (OSError, ValueError) as cause:
            errors[label] = str(cause)

    failed = [label for label, result in results.items() if not result.passed]
    if as_json:
        records = [{"name": label} | result.to_dict() for label, result in results.items()]
        only = records[0] if len(found) == len(records) == 1 else {}
        summary = {"passed": not failed and not errors, "results": records, "errors": list(errors.values())}
        typer.echo(json.dumps({"format": "opviz comparison", "version": 1} | only | summary, indent=2))
    else:
        for label, result in results.items():
            typer.echo(f"{label}: {result}\n" if len(found) > 1 else result)
        if len(found) > 1:
            typer.echo(
                f"{len(results) - len(failed)} passed, {len(failed)} failed, {len(errors)} not compared."
            )
    for message in errors.values():
        typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(2 if errors else 1 if failed else 0)


def _sizes(text: str) -> tuple[int, ...]:
    words = text.lower().translate(str.maketrans(",x×_，()[]", " " * 9)).split()
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"--shape is {text!r}; use whole numbers, such as 40,50.")
    return tuple(map(int, words))
