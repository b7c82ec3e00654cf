"""The calls that the builder opens on, and what it needs to know about them."""

from typing import Any

from opviz import limits
from opviz.errors import OpError, refusal, suggest
from opviz.labels import Spec
from opviz.ops import adapter
from opviz.ops.calls import Call
from opviz.ops.schema import members
from opviz.ops.snippets import literal, variable


def opening(op: str, arguments: dict[str, Any]) -> Call:
    """The op's example, with `arguments` in place of its own.

    Given other tensors, the example's optional attributes are kept only if they suit those tensors.
    """
    declaration = adapter.find(op)
    renamed = adapter.translation(declaration, op, arguments)
    given = {renamed.get(name, name): value for name, value in arguments.items()}
    example = declaration.example()
    call = Call(declaration.name, **example | given)
    if given.keys() & declaration.inputs and not _accepted(call):
        required = {name: value for name, value in example.items() if name not in declaration.defaults}
        plainer = Call(declaration.name, **required | given)
        return plainer if _accepted(plainer) else call
    return call


def fed_inputs(
    call: Call, results: dict[str, Any], op: str, output: str | None
) -> dict[str, tuple[Any, str]]:
    """The inputs of `op` that come from a call and its results, each with the variable that holds it."""
    ports, outputs = adapter.find(op).inputs, members(results)
    output = output or next(iter(outputs))
    if output not in outputs:
        raise refusal("port", f"{call.op} has no output {output!r}", suggest(output, outputs))
    tensors = {
        name: x for name, x in call.inputs.items() if not call.declaration.inputs[name].plain
    } | results
    fed = {
        name: (x, variable(name))
        for name, x in tensors.items()
        if name in ports and x is not None and isinstance(x, list) == ports[name].dynamic
    }
    if output in fed:
        return fed
    port, bracket, member = output.partition("[")
    first, expression = next(iter(ports)), variable(port) + bracket + member
    if not ports[first].dynamic:
        return fed | {first: (outputs[output], expression)}
    return fed | {
        first: (results[port], variable(port)) if member else ([outputs[output]], f"[{expression}]")
    }


def translation_text(call: Call) -> str:
    """Such as `Split(axis=1, output_num=2) → SplitD(split_dim=1, num_split=2)`."""
    ports = call.declaration.attributes
    given = {name: literal(value) for name, value in call.attributes.items() if value is not None}
    theirs = [
        f"{ports[name].front_end or name}={text}" for name, text in given.items() if not ports[name].ours
    ]
    ours = [f"{name}={text}" for name, text in given.items()]
    return f"{call.declaration.front_end}({', '.join(theirs)}) → {call.op}({', '.join(ours)})"


def _accepted(call: Call) -> bool:
    try:
        call.infer()
    except OpError:
        return False
    return True


def too_large(call: Call) -> bool:
    """Whether a slip of the finger, as in a shape, would make far more data than the user brought."""
    inputs = members(call.inputs).values()
    if not _accepted(call) or any(isinstance(x, Spec) for x in inputs):
        return False
    made = sum(x.size for x in members(call.infer()).values())
    return made > limits.max_live_elements + 2 * sum(x.size for x in inputs)
