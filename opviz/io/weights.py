"""What a tensor's name and the model's config.json say about it. These are guesses, and are shown as such."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

TORCH_DIMS = {1: "out", 2: "out in", 3: "out in kw", 4: "out in kh kw", 5: "out in kd kh kw"}
CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
IN_OUT_EXPERT_MODELS = ("gpt_oss", "llama4", "llama4_text")

_ROLES = {
    "bias": r"(\w+_)?bias(_[a-z]{2}_l\d\w*)?$",
    "buffer": r"(\w+_)?(mask|running_mean|running_var|inv_freq|(cos|sin)_cached|position_ids)$",
    "scale": r"(weight_|input_)?(scales?(_inv|_2)?|zero_point|q?zeros|absmax)$",
    "norm": r"(\w*norm\w*|ln(_\w+|\d*)|bn\d*)\.(weight|gamma|beta)$",
    "embedding": (
        r"(wte|wpe|shared|embed_(tokens|positions|in)|\w*_?emb(ed(dings?)?)?|relative_attention_bias)\.weight$"
        r"|(\w+_(embed(dings?)?|token)|embed(dings?)?)$"
    ),
    "head": r"(lm_head|embed_out)\.weight$|^output\.weight$",
}
_ROLE_PATTERNS = {role: re.compile(rf"(?:^|[./])(?:{text})", re.IGNORECASE) for role, text in _ROLES.items()}
_TOKEN_EMBEDDING = re.compile(r"(wte|shared|embed_(tokens|in)|(word|tok|token)_embeddings?)\.weight$")
_PREDICTS_TOKENS = re.compile("LMHead|CausalLM|MaskedLM|ConditionalGeneration")


@dataclass(frozen=True)
class DimRule:
    """Tensors of the right rank whose names match one of `patterns` get `dims`, because of `reason`."""

    patterns: tuple[str, ...]
    dims: tuple[str, ...]
    reason: str
    whole_names: tuple[str, ...] = ()

    def matches(self, name: str) -> bool:
        return any(matches(name, pattern, self.whole_names) for pattern in self.patterns)

    def __str__(self) -> str:
        return f"[{', '.join(self.dims)}] for {', '.join(self.patterns)} ({self.reason})"


def matches(name: str, pattern: str, names: Container[str] = ()) -> bool:
    """Whether the pattern is a run of the name's dotted parts, or covers the name with `*`, `?` and `[...]`.

    A pattern that is one of the model's `names` means that tensor alone.

    >>> [matches("h.10.mlp.weight", pattern) for pattern in ("mlp", "h.1", "h.1*")]
    [True, False, True]
    """
    if pattern in names:
        return name == pattern
    return f".{pattern}." in f".{name}." or fnmatchcase(name, pattern)


def role(name: str) -> str:
    """One of bias, buffer, scale, norm, embedding, head and weight.

    >>> role("transformer.wte.weight"), role("h.0.attn.bias"), role("h.0.mlp.c_fc.weight")
    ('embedding', 'bias', 'weight')
    """
    return next((role for role, pattern in _ROLE_PATTERNS.items() if pattern.search(name)), "weight")


def roles(names: Iterable[str], config: Mapping[str, Any]) -> dict[str, str]:
    """Each name's `role`, with "tied" before the token embedding and the head where they are one matrix."""
    found = {name: role(name) for name in names}
    # Tying is the default, so config.json is often silent. The sign is a head that the file lacks.
    headless = "head" not in found.values() and bool(
        _PREDICTS_TOKENS.search(str(config.get("architectures")))
    )
    if config.get("tie_word_embeddings", headless):
        for name, kind in found.items():
            if kind == "head" or (kind == "embedding" and _TOKEN_EMBEDDING.search(name)):
                found[name] = f"tied {kind}"
    return found


def config_rules(config: Mapping[str, Any]) -> list[DimRule]:
    """The model's exceptions to torch's order."""
    model_type = config.get("model_type")
    reason = f"config.json has model_type {model_type}"
    if model_type in CONV1D_MODELS:
        layers = tuple(f"*.{layer}.weight" for layer in ("c_attn", "q_attn", "c_proj", "c_fc"))
        return [DimRule(layers, ("in", "out"), reason)]
    if model_type in IN_OUT_EXPERT_MODELS:
        return [DimRule(("*.experts.*_proj",), ("expert", "in", "out"), reason)]
    return []


def dim_names(name: str, rank: int, rules: list[DimRule]) -> tuple[str, ...] | None:
    """The dims by the first rule that fits, else in torch's order; None for what is not a weight."""
    for rule in rules:
        if len(rule.dims) == rank and rule.matches(name):
            return rule.dims
    if rank not in TORCH_DIMS or (rank > 1 and role(name) in ("bias", "buffer")):
        return None
    if rank == 3 and ".experts." in name:
        return ("expert", "out", "in")
    return tuple(TORCH_DIMS[rank].split())


def natural_order(name: str) -> list[str | tuple[int, str]]:
    """A sort key that puts layer 2 before layer 10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)]


def folded(name: str) -> str:
    """The name that a repeated layer's tensors share.

    >>> folded("layers.12.experts.3.w1.weight")
    'layers.*.experts.*.w1.weight'
    """
    return re.sub(r"(?<![^./])[0-9]+(?![^./])", "*", name)
