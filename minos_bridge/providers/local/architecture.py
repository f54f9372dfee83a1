"""What a model's `config.json` says, and whether it is a model that we can run."""

from pathlib import Path
from typing import NamedTuple

from ..._core.jsons import loads

# Each setting's value in DeBERTa-v3, and what `transformers` assumes when the file leaves it out.
_SETTINGS: dict[str, tuple[object, object]] = {
    "model_type": ("deberta-v2", None),
    "hidden_act": ("gelu", "gelu"),
    "pooler_hidden_act": ("gelu", "gelu"),
    "relative_attention": (True, False),
    "share_att_key": (True, False),
    "position_biased_input": (False, True),
    "norm_rel_ebd": ("layer_norm", "none"),
    "type_vocab_size": (0, 0),
    "conv_kernel_size": (0, 0),
}
_SIZES = ("num_hidden_layers", "num_attention_heads", "max_position_embeddings", "position_buckets")


class Architecture(NamedTuple):
    """The sizes of a DeBERTa-v3 classifier. `window` is in tokens, and `entailment` is that label's position."""

    layers: int
    heads: int
    window: int
    buckets: int
    farthest: int
    epsilon: float
    entailment: int


def read_architecture(path: Path) -> Architecture:
    """Read `config.json`. Anything but a DeBERTa-v3 entailment model is a `ValueError` that says what differs."""
    try:
        config = loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"its config.json is not JSON ({error})") from None
    if not isinstance(config, dict):
        raise ValueError("its config.json is not a JSON object")
    for name, (wanted, assumed) in _SETTINGS.items():
        if (found := config.get(name, assumed)) != wanted:
            raise ValueError(f"it is not a DeBERTa-v3 model ({name} is {found!r}, not {wanted!r})")
    if not all(term in str(config.get("pos_att_type")).lower() for term in ("c2p", "p2c")):
        raise ValueError("it is not a DeBERTa-v3 model (pos_att_type lacks c2p or p2c)")
    for name in _SIZES:
        if type(config.get(name)) is not int or config[name] < 1:
            raise ValueError(f"its config.json has no positive {name}")
    labels = config.get("id2label")
    labels = labels if isinstance(labels, dict) else {}
    entailment = [int(position) for position, label in labels.items() if str(label).lower() == "entailment"]
    if len(entailment) != 1 or len(labels) < 2:
        raise ValueError("it is not an entailment model (id2label needs 'entailment' and one label more)")
    layers, heads, window, buckets = (config[name] for name in _SIZES)
    farthest = config.get("max_relative_positions", -1)
    epsilon = config.get("layer_norm_eps", 1e-7)
    return Architecture(layers, heads, window, buckets, farthest if farthest > 0 else window, epsilon, entailment[0])
