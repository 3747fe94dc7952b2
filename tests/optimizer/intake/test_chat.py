import json

import pytest

from fusewright.optimizer.errors import BadInputError
from tests.optimizer.exports import VOCABULARY, language_model, workload_of

QUESTION = [{"role": "user", "content": "the café"}]
ANSWERED = [*QUESTION, {"role": "assistant", "content": "big"}]
ASKED = "<s> user the café </s> <s> assistant"


@pytest.fixture
def spelled(tmp_path):
    def read(content, template=None):
        files = language_model() | ({"chat_template.jinja": template} if template else {})
        workload = workload_of(tmp_path, files, evaluation={"a.jsonl": json.dumps(content)})
        texts = (sample.text.tokens for sample in workload.roles.evaluation)
        return [" ".join(VOCABULARY[token] for token in text) for text in texts]

    return read


@pytest.mark.parametrize(
    "content",
    [{"messages": QUESTION}, {"id": "a", "conversation": QUESTION}, QUESTION, [QUESTION]],
    ids=["record", "other name", "bare", "list of bare ones"],
)
def test_a_chat_gets_its_template_and_no_second_start_token(spelled, content):
    assert spelled(content) == [ASKED]


def test_an_answered_chat_asks_for_no_further_answer(spelled):
    assert spelled(ANSWERED) == [f"{ASKED} big </s>"]


def test_a_role_may_be_capitalized_but_a_message_needs_its_content(spelled):
    assert spelled([{"role": "User", "content": "the café"}]) == [ASKED]
    with pytest.raises(BadInputError, match="needs a 'role' and a 'content'"):
        spelled([{"role": "user", "content": None}])


def test_a_text_beside_some_history_stays_the_sample(spelled):
    assert spelled({"text": "red mat", "history": QUESTION}) == ["<s> red mat"]


def test_a_template_file_wins_and_may_mark_what_the_assistant_wrote(spelled):
    template = "sun {% generation %}{{ messages[-1].content }}{% endgeneration %} rose"
    assert spelled(ANSWERED, template) == ["sun big rose"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "line 1.*Roles must alternate"),
        ("{% for %}", "chat template that cannot be read"),
        ("{{ messages.__class__.__name__ }}", "attribute '__class__'.* is unsafe"),
        ("{{ messages.append(1) }}", "attribute 'append'.* is unsafe"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_refused(spelled, template, cause):
    with pytest.raises(BadInputError, match=cause):
        spelled(QUESTION, template)


def test_chats_without_a_template_say_so(tmp_path):
    files = language_model() | {"tokenizer_config.json": {}}
    with pytest.raises(BadInputError, match="has no chat template"):
        workload_of(tmp_path, files, {"a.jsonl": json.dumps(QUESTION)})
