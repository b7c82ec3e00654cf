"""What can be unfolded under the picture of a call."""

from collections.abc import Callable, Mapping
from typing import Any

from opviz.labels import describe
from opviz.ops import adapter
from opviz.ops.calls import Call
from opviz.ops.snippets import literal
from opviz.widgets import aclnn_sections, markup


def _explanation(call: Call) -> markup.Html:
    return markup.tag("pre", call.explain(), css="opviz-text")


def _adapter(call: Call) -> markup.Html | None:
    """The adapter's rows beside this call's values, and how the op is registered."""
    declaration, parts = call.declaration, []
    if call.translation:
        mapping = ", ".join(f"{old} → {new}" for old, new in call.translation.items())
        parts.append(markup.tag("div", markup.tag("b", "This call was translated: "), mapping))
    if links := adapter.links(declaration):
        outputs = call.infer() if all(problem.level == "warning" for problem in call.check()) else {}
        rows = [(link.front_end, "→", link.graph, link.note, _value(call, link, outputs)) for link in links]
        parts.append(markup.table(["Front end", "", "Graph", "", "In this call"], rows))
    if declaration.registration:
        parts.append(markup.table(["Registration", ""], declaration.registration.items()))
    return markup.joined(parts) or None


def _value(call: Call, link: adapter.Link, outputs: Mapping[str, Any]) -> str:
    value = (outputs if link.front_end.startswith("output") else call.inputs).get(link.graph)
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if value is not None:
        return describe(value)
    attribute = call.attributes.get(link.graph)
    return "" if attribute is None else literal(attribute)


SECTIONS: dict[str, Callable[[Call], markup.Html | None]] = {
    "In words": _explanation,
    "The adapter's view": _adapter,
    "The aclnn view": aclnn_sections.phase_one,
    "Would this be accepted?": aclnn_sections.acceptance,
}
"""By heading. The call may be invalid, and None means that the section has nothing to say about it."""
