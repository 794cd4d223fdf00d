import json

import pytest

from daskclust.cli.display import print_result
from daskclust.cli.wording import with_flags
from daskclust.credentials import redacted


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ('Row 3 is missing: pass missing="skip".', "Row 3 is missing: pass --missing skip."),
        ("n_clusters=5 is too many; lower n_clusters.", "-k 5 is too many; lower -k."),
        ("alpha must be below 1, not 2.", "--alpha must be below 1, not 2."),
        ("Try max_ratio=12.5, or scale='robust'.", "Try --max-ratio 12.5, or --scale robust."),
        ("Pass columns=['a', 'b'] or sep=';'.", "Pass --columns a,b or --sep ';'."),
        ("Use sep= (--sep) or decimal=',' (--decimal ',').", "Use --sep or --decimal ','."),
        ("Pass header=False or equal_weights=True.", "Pass --no-header or --equal-weights."),
        (
            "Column 'max_ratio' of runs/alpha=0.1/n_init.csv",
            "Column 'max_ratio' of runs/alpha=0.1/n_init.csv",
        ),
    ],
)
def test_parameters_become_flags(python, shell):
    assert with_flags(python) == shell


def test_credentials_are_removed(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from/the+environment")
    text = (
        "ftp://me:p@ss@host/a.csv and https://host/b.csv?Signature=abc failed: from/the+environment hunter2"
    )
    cleaned = redacted(text, {"client_kwargs": {"secret": "hunter2"}, "region": "host"})
    assert cleaned == "ftp://host/a.csv and https://host/b.csv failed: *** ***"


def test_a_feature_that_is_named_like_a_key_gets_a_note(capsys):
    print_result({"notes": [], "columns": ["Customer ID", "orderId", "acid", "grid"]}, as_json=True)
    notes = json.loads(capsys.readouterr().out)["notes"]
    assert [note.split("'")[1] for note in notes] == ["Customer ID", "orderId"]


def test_a_short_secret_is_hidden_even_inside_a_word():
    assert redacted("bad header auth_hunter2x", {"password": "hunter2"}) == "bad header auth_***x"
