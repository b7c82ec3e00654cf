"""The report as one HTML page that needs no script and no network."""

import base64
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files

from xarray import Dataset

from opviz.markup import Html, joined, tag
from opviz.markup import table as html_table
from opviz.plot.painter import figure
from opviz.plot.scenes import Panel, Scene
from opviz.plot.sweep_pictures import PAGE_ROWS, SweepPicture, decibels_text
from opviz.quant.plans import Plan
from opviz.quant.tables import families, megabytes_text, sweep_code
from opviz.report.advice import Advice
from opviz.report.findings import Report

WIDTH = 820
MOST_ROWS = 500
"""Of any one list. The CSV and the JSON have them all."""


def as_html(report: Report) -> str:
    table, advice = report.table, report.advice
    title = f"Quantizing {table.attrs.get('source', 'the weights')}"
    style = Html((files(__package__) / "page.css").read_text(encoding="utf-8"))
    head = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    findings = (
        tag("li", tag("b", finding.action), tag("span", finding.reason)) for finding in report.findings
    )
    scope = (
        f"Tensors measured: {table.sizes['tensor']:,}; left out: {len(table.attrs.get('left_out', {})):,}. "
        "SQNR compares a tensor's weights with its quantization error: higher is better, and 6 dB is one bit."
    )
    body = [tag("h1", title), tag("p", scope), tag("h2", "What to do"), tag("ol", *findings)]
    if advice:
        body += [*_plan(advice.plan), *_code(table, advice), *_evidence(table)]
    page = tag("head", head, tag("title", title), tag("style", style)), tag("body", *body, *_left_out(table))
    return f'<!doctype html>\n<html lang="en">{joined(page)}</html>\n'


def _plan(plan: Plan) -> Iterator[Html]:
    yield tag("h2", "The plan")
    names, schemes = list(plan.schemes), list(plan.schemes.values())
    rows = []
    for family, members in families(names).items():
        usual, _ = Counter(schemes[i] for i in members).most_common(1)[0]
        exceptions = [(f"↳ but {names[i]}", schemes[i]) for i in members if schemes[i] != usual]
        rows += [(family + f" ×{len(members):,}" * (len(members) > 1), usual), *exceptions]
    yield from _listed(["tensors", "scheme"], rows)


def _code(table: Dataset, advice: Advice) -> Iterator[Html]:
    lines = [
        "import opviz as ov\n",
        sweep_code(table.sel(scheme=advice.schemes)),
        *[f"fixed = {advice.fixed}"] * bool(advice.fixed),
        f"plan = ov.quant.propose(table, bits={advice.plan.budget!r}{', fixed=fixed' * bool(advice.fixed)})",
        "quantized = plan.apply(weights)",
    ]
    yield tag("p", "To get these weights, fake-quantized, for your own evaluation:")
    yield tag("pre", "\n".join(lines))


def _evidence(table: Dataset) -> Iterator[Html]:
    picture = SweepPicture(table)
    totals = picture.totals.to_pandas().sort_values("bits_per_element")
    yield tag("h2", "One scheme for every tensor")
    yield html_table(
        ["scheme", "bits per weight", "MB", "SQNR of all, dB", "median tensor", "worst tensor"],
        [
            (
                scheme,
                f"{row.bits_per_element:.2f}",
                megabytes_text(row.megabytes),
                *map(decibels_text, (row.sqnr_db, row.median_db, row.worst_db)),
            )
            for scheme, row in totals.iterrows()
        ],
    )
    yield _image(picture.spread())
    yield tag("h2", "Where the error is")
    scheme = picture.smallest_scheme
    order = picture.ranking(scheme)
    yield _image(picture.map(), picture.caption)
    yield _image(picture.ranked(scheme, order[:PAGE_ROWS]))
    rows = [(picture.names[row], *map(decibels_text, picture.sqnr[row])) for row in order]
    yield tag(
        "details", tag("summary", "SQNR of each tensor, dB"), *_listed(["tensor", *picture.schemes], rows)
    )
    exceptions = "".join(f"; {rule}" for rule in table.attrs.get("dim_rules", []))
    yield tag(
        "p", f"Scales follow the output channels. The stored order is taken to be [out, in, ...]{exceptions}."
    )


def _left_out(table: Dataset) -> Iterator[Html]:
    by_reason: dict[str, list[tuple[str]]] = {}
    for name, reason in table.attrs.get("left_out", {}).items():
        by_reason.setdefault(reason, []).append((name,))
    if by_reason:
        yield tag("h2", "Left out")
    for reason, rows in by_reason.items():
        yield tag("details", tag("summary", f"{reason} ({len(rows):,})"), *_listed(["tensor"], rows))


def _listed(header: list[str], rows: list) -> Iterator[Html]:
    yield html_table(header, rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        yield tag("p", f"The other {len(rows) - MOST_ROWS:,} are in the .csv and .json reports.")


def _image(panel: Panel, caption: str = "") -> Html:
    data = base64.b64encode(figure(Scene([[panel]], caption=caption), WIDTH).png()).decode()
    return Html(f'<img alt="{joined([panel.title])}" src="data:image/png;base64,{data}">')
