"""Every JSON document that opviz stores starts with its format and version."""

import json
from typing import Any


def check_version(text: str | bytes, format: str, version: int, name: object) -> dict[str, Any]:
    """The document's fields, if it is of this `format` and no newer than `version`. Errors call it `name`."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise ValueError(f"{name} is not an {format}: it is not valid JSON ({cause}).") from None
    if (
        not isinstance(fields, dict)
        or fields.get("format") != format
        or type(fields.get("version")) is not int
    ):
        raise ValueError(f'{name} is not an {format}: it lacks "format": "{format}" and a version.')
    if fields["version"] > version:
        raise ValueError(
            f"{name} is version {fields['version']}, but this opviz reads up to {version}; upgrade opviz."
        )
    return fields
