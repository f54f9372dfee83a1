"""The hashes that identify a request or a client to the cache and to a replay. They are stored formats."""

from hashlib import sha256

from .._core.jsons import dumps, is_json
from .json_form import questions_to_bytes
from .questions import QuestionSet
from .request import DecisionRequest

INCOMPLETE = "incomplete:"
"""The prefix of a `cache_scope` that leaves out some setting which could change its client's answers."""


def fingerprint(request: DecisionRequest, default_model: str | None = None) -> bytes | None:
    """A SHA-256 of all that an answer may depend on, or None if an extension is not JSON and so has no bytes.

    The attempt and the deadline are left out: they change when an answer comes, not what it is.
    """
    images = request.images and [(image.media_type, sha256(image.data).hexdigest()) for image in request.images]
    extensions = request.extensions
    if extensions and not all(is_json(key) and is_json(item) for key, item in extensions.items()):
        return None
    model = default_model if request.model is None else request.model
    digest = sha256(request.questions.derived(_questions_digest))
    # A JSON array shows where it ends, so no byte of the state can be taken for a part of it.
    digest.update(dumps((model, images, sorted(extensions.items()) if extensions else ())))
    digest.update(request.encoded_state.data)
    return digest.digest()


def cache_scope(settings: object, *, complete: bool = True) -> str:
    """A client's `cache_scope`: a hash of the JSON settings, its key among them, that could change an answer.

    If they are not `complete`, a cache shares that client's answers only under a `scope` from its user.
    """
    return ("" if complete else INCOMPLETE) + sha256(dumps(settings)).hexdigest()[:32]


def _questions_digest(questions: QuestionSet) -> bytes:
    return sha256(questions.derived(questions_to_bytes)).digest()
