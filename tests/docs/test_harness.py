"""A harness that ran nothing, or missed a failure, would pass every page."""

import pytest

from tests.docs.pages import Example, examples_in
from tests.docs.reader import ExampleError, Reader
from tests.receiver import receiving

pytestmark = pytest.mark.docs

PAGE = """\
```sh
one
```
<!-- not run: it needs a GPU -->

```sh
excused
```
<!-- not run: -->
  ```python
  two
  ```
```json
{}
```
```yaml
job:
  script: [three]
```
"""


@pytest.fixture
def server():
    with receiving() as server:
        yield server


@pytest.fixture
def reader(server, tmp_path, tmp_path_factory):
    return Reader(tmp_path, tmp_path_factory.mktemp("tools"), server.host)


def test_every_block_runs_unless_it_gives_a_reason():
    assert examples_in(PAGE) == [
        Example(1, "sh", "one\n"),
        Example(10, "python", "two\n"),
        Example(16, "gitlab", "job:\n  script: [three]\n"),
    ]


def test_blocks_share_their_variables_and_folder(reader, tmp_path):
    reader.shell("word=hello; mkdir inner; cd inner")
    reader.python("import os; open('said', 'w').write(os.environ['word'])")

    assert (tmp_path / "inner/said").read_text() == "hello"


@pytest.mark.parametrize("code", ["false; true", "false | cat", "export X=$(false)", "echo $UNSET"])
def test_a_failure_anywhere_in_a_block_counts(reader, code):
    with pytest.raises(ExampleError, match="failed"):
        reader.shell(code)


def test_the_documented_address_is_replaced_and_a_refusal_counts(reader, server):
    assert reader.aimed("localhost:8000/a") == f"{server.host}/a"
    server.answers.append(422)

    with pytest.raises(ExampleError, match="422"):
        reader.shell(f"curl -d x {server.host}/v1/jobs")


@pytest.mark.parametrize(
    "words", ["fusewright serve", "; make serve", "pip install .", "https://example.invalid"]
)
def test_what_would_reach_beyond_the_scratch_folder_is_not_started(reader, words):
    with pytest.raises(ExampleError, match="not started"):
        reader.shell(f"echo '{words}'")
