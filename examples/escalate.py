"""Ask a small local model, send the questions that it is unsure of to a larger one, and print who answered.

It needs the `local` extra and no key. The first run downloads both models.
"""

from minos_bridge import connect
from minos_bridge.minos import Choice, Noul, QuestionSet, Score
from minos_bridge.stages import DecisionClientBuilder

SMALL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"

questions = QuestionSet(
    {
        "refund": Noul("The customer asks for a refund."),
        "team": Choice("Which team should take it?", {"billing": "payments and refunds", "technical": "bugs"}),
        "mood": Score("How upset is the writer?", ["calm", "annoyed", "furious"]),
    }
)

pipeline = (
    DecisionClientBuilder(connect("local", model=SMALL))
    .use_escalation(
        connect("local"), default_threshold=0.9, primary_name="small", target_name="large", close_target=True
    )
    .build()
)

with pipeline:
    response = pipeline.ask_sync(
        "The export button does nothing, and I pay for this every month. Can someone look?", questions
    )

print(f"refund={response['refund'].value} team={response['team'].choice} mood={response['mood'].expected:.2f}")
assert response.path is not None
for route in response.path.routes:
    then = "" if route.target_certainty is None else f", then {route.target_certainty:.2f}"
    print(f"{route.key}: {route.answered_by}, {route.reason} (certainty {route.primary_certainty:.2f}{then})")
for call in response.path.calls:
    print(f"{call.client_name}: {call.status} by {call.model}")
