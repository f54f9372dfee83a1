"""The fingerprint of a request, by which the cache and a replay know it again. It is a stored format."""

from hashlib import sha256

from .._core.jsons import dumps, is_json
from ..minos import DecisionRequest, QuestionSet
from ..minos.json_form import questions_to_bytes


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


def _questions_digest(questions: QuestionSet) -> bytes:
    return sha256(questions.derived(questions_to_bytes)).digest()
