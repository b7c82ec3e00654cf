"""For the API page: fence the examples in docstrings, which Markdown would read as quotations."""

import re
from typing import Any

import griffe


class Fence(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", "```pycon\n\\g<0>\n```", obj.docstring.value)
