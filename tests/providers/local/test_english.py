import pytest

from minos_bridge.providers.local import english


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lost_or_stolen", "lost or stolen"),
        ("AddToPlaylist", "add to playlist"),
        ("parseHTTPError", "parse http error"),
        ("pro-plan", "pro plan"),
        ("POSITIVE", "positive"),
        ("Very Angry", "Very Angry"),
        *((name, name) for name in ("HR", "-1", "1.5", "1-5", "c++", ".net", "_", "请退款")),
    ],
)
def test_an_identifier_is_put_in_words(name, words):
    assert english.in_words(name) == words


@pytest.mark.parametrize(
    ("instructions", "statement"),
    [
        ("Is this urgent?", "This text is urgent."),
        ("is it spam", "This text is spam."),
        ("Is this text message spam?", "This text message is spam."),
        ("Is this photo a fake?", "This photo is a fake."),
        ("Is this really a bug?", "This text is really a bug."),
        ("Is there a deadline?", "There is a deadline."),
        ("Is money involved?", "Money is involved."),
        ("Was the delivery address changed?", "The delivery address was changed."),
        ("Is the customer very annoyed?", "The customer is very annoyed."),
        ("Is the tone of the reply polite?", "The tone of the reply is polite."),
        ("Does the guest's message concern parking?", "The guest's message concerns parking."),
        ("Does it specify a date?", "This text specifies a date."),
        ("Does the user have a receipt?", "The user has a receipt."),
        ("Does the user really wish to leave?", "The user does really wish to leave."),
        ("Do they want a refund?", "They want a refund."),
        ("Did anyone die?", "Someone did die."),
        ("Have prices or shares gone up?", "Prices or shares have gone up."),
        ("Should this ticket be closed?", "This ticket should be closed."),
        ("Is this spam or not?", "This text is spam."),
        ("Is this spam? (yes/no)", "This text is spam."),
        ("Urgent?", "This text is urgent."),
        ("isUrgent", "This text is urgent."),
        ("has_attachment", "This text has attachment."),
        ("reply_needed", "Reply needed."),
        ("About cars", "This text is about cars."),
        ("The customer asks if it is free.", "The customer asks if it is free."),
        ("Determine whether or not the user is angry.", "The user is angry."),
        ("Can you tell me if it is a scam?", "This text is a scam."),
        ("Return true if the mail is late, false otherwise.", "The mail is late."),
        ("Check for profanity.", "This text is profanity."),
        ("Based on the text, is the buyer happy?", "The buyer is happy."),
        (
            "You triage mail.\nDoes it name a fruit, e.g. a pear? Answer yes or no.",
            "This text names a fruit, e.g. a pear.",
        ),
        ("Ist das dringend?", "Ist das dringend."),
        ("?", ""),
    ],
)
def test_instructions_become_a_statement(instructions, statement):
    found = english.statement(instructions)
    assert (found.text, found.means_no) == (statement, False)


def test_what_a_statement_leaves_out_is_reported():
    assert english.statement("You triage mail. For a bank, is it late?").unread == ["You triage mail.", "For a bank."]


@pytest.mark.parametrize(
    ("instructions", "top", "opening"),
    [
        ("How urgent is this, from 1 to 5?", "This text is urgent.", None),
        ("How angry is the customer on a scale of 1 to 5?", "The customer is angry.", None),
        ("How was the food?", "The food was good.", "the food was"),
        ("What is the risk of fraud?", "The risk of fraud is high.", "the risk of fraud is"),
        ("What is the priority of this ticket?", "The priority of this ticket is high.", None),
        ("Rate the customer's anger.", "The customer's anger is high.", None),
        ("Rate the hotel from 1 to 5.", "The hotel is good.", None),
        ("churn_risk", "The churn risk is high.", None),
        ("How many guests are there?", None, None),
    ],
)
def test_what_a_question_measures(instructions, top, opening):
    assert (english.high_degree(instructions), english.opening(instructions)) == (top, opening)
