"""Questions and answers between pydantic-ai's dataclasses and the System One form, each way."""

from typing import Any

from pydantic_ai.models import decision

from ... import minos


def question_to_json(question: decision.DecisionQuestion) -> dict[str, Any]:
    """A pydantic-ai question in System One form."""
    members = vars(question)
    sides = members["criteria"]
    return {**members, "criteria": vars(sides)} if isinstance(sides, decision.NoulCriteria) else members


def question_from_json(members: dict[str, Any]) -> decision.DecisionQuestion:
    """The pydantic-ai question for what the System One wire wrote."""
    instructions, criteria = members["instructions"], members.get("criteria")
    if members["type"] == "noul":
        return decision.NoulQuestion(instructions=instructions, criteria=criteria and decision.NoulCriteria(**criteria))
    kind = decision.ChoiceQuestion if members["type"] == "choice" else decision.ScoreQuestion
    return kind(instructions=instructions, criteria=members["criteria"])


def answer_from_minos(answer: minos.Answer, asked: Any) -> decision.DecisionAnswer:
    """The pydantic-ai answer to the question `asked`, with every digit."""
    if isinstance(answer, minos.NoulAnswer):
        return decision.NoulAnswer(noul=answer.probability)
    if isinstance(answer, minos.ChoiceAnswer):
        return decision.ChoiceAnswer(
            choice=answer.choice, confidence=answer.confidence, probabilities=dict(answer.probabilities)
        )
    return decision.ScoreAnswer(
        score=answer.expected,
        confidence=answer.confidence,
        probabilities=dict(enumerate(answer.probabilities)),
        legend=dict(enumerate(asked.criteria)),
    )


def response_to_json(response: decision.DecisionResponse) -> dict[str, Any]:
    """A pydantic-ai response as a System One body, whose answers have the members of its dataclasses."""
    usage = response.usage
    spent: dict[str, float] = {} if usage.cost is None else {"cost": float(usage.cost)}
    if usage.input_tokens or usage.output_tokens:  # pydantic-ai has zeros where nothing was reported
        spent.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return {
        "model": response.model_name,
        "id": response.provider_response_id,
        "answers": response.answers,
        "usage": spent,
    }
