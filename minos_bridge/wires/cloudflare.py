"""Cloudflare Workers AI: System One with the model in the path and the response in an envelope."""

import re
from typing import Any
from urllib.parse import quote

from .._core.jsons import dumps
from ..minos import DecisionError, DecisionRequest, DecisionResponse, QuestionFailure, QuestionSet
from ..minos.json_form import question_to_json
from .answers import invalid
from .base import Wire, answers_by_key, blank_instructions, question_ids
from .errors import REQUEST_ID_HEADERS
from .systemone import IMAGE_FORMS, read_response

_QUESTION_ID = re.compile("[A-Za-z0-9_.-]{1,100}")


class CloudflareWire(Wire):
    """The Workers AI dialect. Its URL ends in `ai/run`, and the model's id is added to it."""

    id_headers = ("cf-ai-req-id", *REQUEST_ID_HEADERS, "cf-ray")

    def url(self, model: str) -> str:
        """The model's address. A bare name, such as `clef`, is one of Cloudflare's own."""
        segments = model.split("/") if "/" in model else ["@cf", "cloudflare", model]
        if not all(segment.strip(".") for segment in segments):
            raise ValueError("The model name goes in a URL, so no part of it may be empty, '.' or '..'.")
        return f"{self._url}/{quote('/'.join(segments), safe='/@')}"

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """Blank instructions."""
        return tuple(blank_instructions(provider, questions))

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The JSON body."""
        state = IMAGE_FORMS["data_urls"](request) if request.images else request.encoded_state.data
        questions = request.questions.derived(_encoded)[1]
        return b'{"model":%b,"state":%b,"questions":%b%b' % (
            dumps(model.rpartition("/")[2]),
            state,
            questions,
            self._ending,
        )

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response in a parsed body."""
        result = members.get("result")
        if type(result) is not dict or members.get("success") is False:
            return invalid("The response holds no result.")
        answers = answers_by_key(result.get("answers"), request.questions.derived(_encoded)[0])
        return read_response(result, answers, request, request_id)


def _encoded(questions: QuestionSet) -> tuple[dict[str, str], bytes]:
    ids = question_ids(questions, _QUESTION_ID)
    return ids, dumps({ids[key]: question_to_json(question) for key, question in questions.items()})
