"""A model's files: where they are, how they are downloaded, and whether they describe a model that we can run.

This module can be imported without the `local` extra.
"""

import hashlib
import os
import re
import uuid
from pathlib import Path
from typing import NamedTuple

from ..._core.checks import check_text
from ..._core.jsons import loads
from ...bridge.errors import error_to_upstream
from ...minos import DecisionError, DecisionErrorKind

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
"""The model that runs when none is named: a 378 MB download."""

SMALL_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
"""A faster and weaker model: a 150 MB download."""

REVISIONS = {
    DEFAULT_MODEL: "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
    SMALL_MODEL: "262ae02f29173eec1c250f90804dc7edc677dcff",
}
"""The commit that each model is downloaded at, unless another is asked for."""

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")

_HUB_MODEL = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")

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


def invalid(message: str, cause: BaseException | None = None) -> BaseException:
    """The upstream exception for a failure that a retry cannot fix. A Minos caller gets a `Validation` error."""
    return error_to_upstream(DecisionError(DecisionErrorKind.VALIDATION, message, exception=cause))


class Source(NamedTuple):
    """One version of one model. `uri` differs whenever the files may; `folder` is None until they are on disk."""

    name: str
    uri: str
    folder: Path | None
    revision: str | None = None


def locate(model: str | os.PathLike[str]) -> Source:
    """Find a folder, or a Hub id with an optional `@revision`, without using the network."""
    import huggingface_hub as hub

    name = check_text(os.fspath(model) if isinstance(model, os.PathLike) else model, "model")
    if name and (folder := Path(os.path.expanduser(name))).is_dir():
        return _in_folder(name, folder.resolve())
    if isinstance(model, os.PathLike) or not (match := _HUB_MODEL.fullmatch(name)):
        raise ValueError(f"The local model {name!r} is neither a folder nor a Hugging Face id such as 'owner/name'.")
    repository = match[1]
    revision = match[2] or REVISIONS.get(repository, "main")
    cached = [hub.try_to_load_from_cache(repository, file, revision=revision) for file in FILES]
    if all(isinstance(path, str) for path in cached):
        folder = Path(str(cached[0])).parent
        return Source(name, f"https://huggingface.co/{repository}/tree/{folder.name}", folder)
    # A branch may move, and its commit is not known yet, so this client shares no cached answers with another.
    version = revision if _COMMIT.fullmatch(revision) else f"{revision}@{uuid.uuid4().hex}"
    return Source(name, f"https://huggingface.co/{repository}/tree/{version}", None, revision)


def _in_folder(name: str, folder: Path) -> Source:
    try:
        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise ValueError(f"the folder has no {' and no '.join(missing)}")
        read_architecture(folder / CONFIG)
    except ValueError as error:
        raise ValueError(f"The local model {name!r} cannot be used: {error}.") from None
    stamps = [(stat.st_size, stat.st_mtime_ns) for stat in ((folder / file).stat() for file in FILES)]
    return Source(name, f"{folder.as_uri()}@{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}", folder)


def fetch(source: Source) -> Path:
    """The folder that holds the model's files, which are downloaded if they are not on disk."""
    import huggingface_hub as hub

    if source.folder is not None:
        return source.folder
    repository = source.name.partition("@")[0]
    file = CONFIG
    try:
        # One plain request first: a download that cannot reach the Hub retries and logs for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, revision=source.revision))
        folder = Path(hub.hf_hub_download(repository, file, revision=source.revision)).parent
        read_architecture(folder / file)  # before the large files
        for file in (TOKENIZER, WEIGHTS):
            hub.hf_hub_download(repository, file, revision=folder.name)
    except ValueError:
        raise
    except Exception as error:
        raise _download_failure(source.name, file, error)  # noqa: B904 (the cause is already set)
    return folder


def _download_failure(name: str, file: str, error: Exception) -> BaseException:
    from huggingface_hub import errors

    start = f"The local model {name!r} could not be downloaded"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return invalid(f"{start}: it has no {file}.", error)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return invalid(f"{start}: it is not on disk, and HF_HUB_OFFLINE is set.", error)
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return invalid(f"{start}: the Hugging Face Hub has no such model or revision, or it needs HF_TOKEN.", error)
        reason = f"the Hugging Face Hub answered {status}"
    else:
        reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
    return error_to_upstream(DecisionError(DecisionErrorKind.NETWORK, f"{start}: {reason}.", exception=error))


class Architecture(NamedTuple):
    """The sizes of a DeBERTa-v3 classifier. `window` is in tokens, and `entailment` is that label's position."""

    layers: int
    heads: int
    window: int
    buckets: int
    max_distance: int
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
    max_distance = config.get("max_relative_positions", -1)
    epsilon = config.get("layer_norm_eps", 1e-7)
    return Architecture(
        layers, heads, window, buckets, max_distance if max_distance > 0 else window, epsilon, entailment[0]
    )
