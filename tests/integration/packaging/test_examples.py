"""`omnistage examples` in the editable install."""

from omnistage.main import main
from tests.support.objects import DEPLOY


def test_each_is_listed_with_its_first_sentence_and_printed_as_it_is(capsys):
    assert main(["examples"]) == 0
    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert listed.keys() == {file.stem for file in DEPLOY.glob("*.yaml")}
    assert listed["chat"] == "The smallest pipeline: one language model on vLLM"
    assert listed["prefill-decode"].endswith("to a decode stage, which generates the response")

    for name in ("voice", "voice.yaml"):
        assert main(["examples", name]) == 0
        assert capsys.readouterr().out == (DEPLOY / "voice.yaml").read_text()


def test_an_unknown_name_gets_the_choices(capsys):
    assert main(["examples", "../pyproject"]) == 2
    assert capsys.readouterr().err.startswith("There is no example '../pyproject'. Choose from: ")
