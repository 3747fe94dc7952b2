"""Recognizes a decoder from its inputs and outputs."""

from typing import NamedTuple

import numpy as np

from fusewright.optimizer.intake.companions import configuration
from fusewright.optimizer.intake.sent import Omissible
from fusewright.optimizer.intake.streams import declared_feedback
from fusewright.optimizer.intake.tasks import architecture
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.options import Options
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.decoder import Decoder, Role
from fusewright.optimizer.workload.model import InputSpec, SourceModel

_CAUSAL = ("ForCausalLM", "LMHeadModel")
_OF_AN_ENCODER = (Role.ENCODED, Role.ENCODER_MASK)


class Obstacle(NamedTuple):
    """What keeps text from feeding a decoder."""

    cause: str
    """A phrase with the decoder as its subject."""
    fix: str


def is_decoder(source: SourceModel, options: Options) -> bool:
    """By a cache or an encoder. Without those, only the user or the configuration can tell."""
    names = [spec.name for spec in source.inputs]
    takes_tokens = any(Role.of(name) is Role.TOKENS for name in names)
    states = declared_feedback([source], None).values()
    if any("past" in name.lower() for name in states):
        return takes_tokens or "inputs_embeds" in names
    if not (takes_tokens and _logits_of(source)) or any(_is_fixed(spec) for spec in source.inputs):
        return False
    if any(Role.of(name) is Role.ENCODED for name in names):
        return True
    is_known = options.task is None and architecture(source).endswith(_CAUSAL)
    return is_known or options.task == "text-generation"


def decoder_of(prompt: SourceModel, step: SourceModel, options: Options) -> Decoder:
    """The two are one model, unless the export has a file for each."""
    state = options.state if prompt is step else options.state or None
    cache = declared_feedback([prompt, step], state)
    is_kept = cache.keys() <= {*prompt.outputs, *step.outputs}
    has_size = any(_lacks_head_size(spec) for spec in step.inputs)
    return Decoder(
        prompt.inputs,
        step.inputs,
        _logits_of(prompt),
        cache if is_kept else {},
        _head_size(step) if has_size else None,
    )


def obstacle_in(source: SourceModel, decoder: Decoder, has_encoder: bool) -> Obstacle | None:
    states = {*declared_feedback([source], None).values(), *decoder.cache.values()}
    roles = {spec.name: Role.of(spec.name) for spec in source.inputs if spec.name not in states}
    alone = "Send it alone, with" if has_encoder or decoder.steps_apart else "Send"
    arrays = f"{alone} the calls of a real run as arrays, one file for each, with every input."
    if not has_encoder and (encoded := [n for n, role in roles.items() if role in _OF_AN_ENCODER]):
        return Obstacle(
            f"takes {listed(encoded)} from an encoder", "Send the folder that holds them both."
        )
    if unknown := [name for name, role in roles.items() if role is None]:
        return Obstacle(f"takes {listed(unknown)}, which text does not give", arrays)
    if len(tokens := [name for name, role in roles.items() if role is Role.TOKENS]) > 1:
        return Obstacle(f"takes two texts, as {listed(tokens)}", arrays)
    if fixed := [spec.name for spec in source.inputs if _is_fixed(spec)]:
        return Obstacle(
            f"takes {listed(fixed)} at one length only", "Export it with dynamic lengths."
        )
    unsized = [spec.name for spec in source.inputs if _lacks_head_size(spec)]
    if unsized and not decoder.head_size:
        return Obstacle(
            f"does not say how wide {listed(unsized[:1])} is",
            "Send its folder, with genai_config.json or config.json.",
        )
    return None


def omissible_inputs(decoder: Decoder) -> Omissible:
    """All but the tokens."""
    roles = {spec.name: Role.of(spec.name) for spec in decoder.prompt_inputs}
    [tokens] = (name for name, role in roles.items() if role is Role.TOKENS)

    def completed(feed: Feed) -> Feed:
        return {**decoder.feed(np.atleast_2d(feed[tokens]), 0, {}), **feed}

    others = [name for name, role in roles.items() if role and name != tokens]
    return Omissible([name for name, role in roles.items() if not role], others, completed)


def _logits_of(source: SourceModel) -> str | None:
    return next((name for name in source.outputs if "logit" in name.lower()), None)


def _is_fixed(spec: InputSpec) -> bool:
    if spec.shape is None or Role.of(spec.name) not in (Role.TOKENS, Role.MASK):
        return False
    return len(spec.shape) != 2 or isinstance(spec.shape[1], int)


def _lacks_head_size(spec: InputSpec) -> bool:
    shape = spec.shape or ()
    return (
        Role.of(spec.name) is None
        and len(shape) > 3
        and not isinstance(shape[-1], int)
        and isinstance(shape[-2], str | None)
    )


def _head_size(source: SourceModel) -> int | None:
    match configuration(source, "genai_config.json"), configuration(source, "config.json"):
        case ({"model": {"decoder": {"head_size": int(size)}}}, _) | (_, {"head_dim": int(size)}):
            return size
        case _, {"hidden_size": int(width), "num_attention_heads": int(heads)} if heads:
            return width // heads
    return None
