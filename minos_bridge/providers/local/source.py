"""Where a model's files are: in a folder, in the Hub client's cache, or still on the Hugging Face Hub."""

import hashlib
import os
import re
import uuid
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import errors

from ..._core.checks import check_text
from ...bridge.errors import error_to_upstream
from ...minos import DecisionError, DecisionErrorKind
from .architecture import read_architecture
from .errors import invalid
from .names import REVISIONS

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")

_HUB_MODEL = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")


class Source(NamedTuple):
    """One version of one model. `uri` differs whenever the files may; `folder` is None until they are on disk."""

    name: str
    uri: str
    folder: Path | None
    revision: str | None = None


def locate(model: str | os.PathLike[str]) -> Source:
    """Find a folder, or a Hub id with an optional `@revision`, without using the network."""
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
