"""Made-up and real FCS files give the values that are worked out here without FlowIO."""

import json
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from daskclust import KMeans, load, read
from daskclust.cli import app
from daskclust.io.readers import open_source

pytest.importorskip("flowio")

DYES = np.random.default_rng(0).integers(0, 2, (200, 2)) * 1000.0 + np.arange(200)[:, None] % 8
SEEN = DYES @ [[1, 0.5], [0.25, 1]]
SPILL = "2,FL1,FL2,1,0.5,0.25,1"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_set(
    events=SEEN, keywords=(), channels=("FL1", "FL2"), header_error=(0, 0), text_error=(0, 0)
):
    """Write a data set, leaving out keywords that are None. The errors shift the data's offsets."""
    data = events.astype("<f4").tobytes()
    start = 1024
    span = np.array([start, start + len(data) - 1])
    text = {
        "$PAR": len(channels),
        "$TOT": len(events),
        "$MODE": "L",
        "$DATATYPE": "F",
        "$BYTEORD": "1,2,3,4",
    }
    text |= dict(zip(["$BEGINDATA", "$ENDDATA"], span + text_error, strict=True))
    for n, name in enumerate(channels, 1):
        text |= {f"$P{n}N": name, f"$P{n}B": 32, f"$P{n}R": 4096, f"$P{n}E": "0,0"}
    written = "|" + "".join(
        f"{k}|{v}|" for k, v in (text | dict(keywords)).items() if v is not None
    )
    offsets = "".join(f"{n:8}" for n in (58, 57 + len(written), *span + header_error, 0, 0))
    return f"FCS3.1    {offsets}{written}".encode().ljust(start) + data


def write(name="a.fcs", *arguments, **more):
    Path(name).write_bytes(data_set(*arguments, **more))
    return name


@pytest.mark.parametrize("keyword", ["$SPILLOVER", "SPILL", "$SPILL", "spillover", "$COMP"])
@pytest.mark.parametrize(
    "matrix", [SPILL, "2,FL2,FL1,1,0.25,0.5,1", "2, 1, 2,1,0.5,0.25,1", "2,CD4,FL2,1,.5,.25,1"]
)
def test_the_spillover_matrix_is_applied_and_that_is_said(keyword, matrix):
    path = write(keywords={keyword: matrix, "$P1S": "CD4"})
    with pytest.warns(UserWarning, match="Compensated .*a.fcs.*compensate=False"):
        np.testing.assert_allclose(read(path).compute(), DYES, atol=1e-9)
    for compensate, expected in ((True, DYES), (False, SEEN)):
        with open_source(path, compensate=compensate, columns=["FL2"]) as source:
            np.testing.assert_allclose(source.data.compute(), expected[:, 1:], atol=1e-9)
            assert source.reading == {"compensate": compensate}


@pytest.mark.parametrize(("compensate", "is_old"), [(True, False), (False, False), (False, True)])
def test_a_stored_model_gets_values_like_those_it_was_fitted_on(compensate, is_old):
    path = write(keywords={"SPILL": SPILL})
    values = DYES if compensate else SEEN
    KMeans(1).fit(read(path, compensate=compensate)).save("model.json")
    if is_old:
        document = json.loads(Path("model.json").read_text())
        del document["reading"]
        Path("model.json").write_text(json.dumps(document | {"version": 2}))
    with pytest.raises(ValueError, match=f"Read them with compensate={compensate}"):
        load("model.json").predict(read(path, compensate=not compensate))
    result = CliRunner().invoke(app, f"predict model.json {path} -o out")
    assert f"Spillover: {'' if compensate else 'not '}compensated" in result.output
    expected = load("model.json").label_table(pd.DataFrame(values, columns=["FL1", "FL2"]))
    np.testing.assert_allclose(pd.read_parquet("out/labels.parquet").score, expected.score)
    pd.DataFrame(values, columns=["FL1", "FL2"]).to_csv("a.csv", index=False)
    assert CliRunner().invoke(app, "predict model.json a.csv -o other").exit_code == 0


def test_a_matrix_among_the_supplemental_keywords():
    start = len(data_set())
    more = f"|NOTE|x|$SPILLOVER|{SPILL}|".encode()
    Path("a.fcs").write_bytes(
        data_set(keywords={"$BEGINSTEXT": start, "$ENDSTEXT": start + len(more) - 1}) + more
    )
    np.testing.assert_allclose(read("a.fcs", compensate=True).compute(), DYES, atol=1e-9)


def test_compensated_channels_are_not_compensated_again():
    for names in (["Comp-FL1", "Comp-FL2"], ["<FL1>", "<FL2>"]):
        np.testing.assert_array_equal(
            read(write("a.fcs", DYES, {"SPILL": SPILL}, names)).compute(), DYES
        )
    for keywords in ({"$COMP": "2,1,-0.5,-0.25,1"}, {"$SPILLOVER": "2,FL1,FL2"}):
        with pytest.warns(UserWarning, match="read as they are stored"):
            np.testing.assert_array_equal(read(write("a.fcs", DYES, keywords)).compute(), DYES)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ("2,FL1,FL2,1,1,1,1", "singular"),
        ("2,FL1,FL9,1,0.5,0,1", "names 'FL9', but the channels are 'FL1', 'FL2'"),
        ("2,FL1,FL1,1,0.5,0,1", "more than once"),
        ("2,FL1,FL2,1,0.5,0", "n × n numbers"),
    ],
)
def test_a_faulty_matrix_is_named(matrix, cause):
    path = write(keywords={"SPILL": matrix})
    with pytest.raises(ValueError, match=f"a.fcs: .*{cause}.*compensate=False"):
        read(path)
    np.testing.assert_array_equal(read(path, compensate=False).compute(), SEEN)


@pytest.mark.parametrize(
    ("header_error", "text_error"),
    [
        ((0, 1), (0, 1)),
        ((0, 1), (0, 0)),
        ((-40, 0), (0, 0)),
        ((0, 0), (0, -80)),
        ((0, 0), (0, 9999)),
    ],
)
def test_the_offsets_that_fit_the_count_of_events_are_used(header_error, text_error):
    path = write(header_error=header_error, text_error=text_error)
    np.testing.assert_array_equal(read(path).compute(), SEEN)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"$P2DATATYPE": "I"}, "several types"),
        ({"$MODE": None}, r"lacks the keyword \$MODE"),
        ({"$TOT": None}, r"lacks the keyword \$TOT"),
        ({"$TOT": 199}, "not the size of 199 events"),
        ({"$BYTEORD": "3,4,1,2"}, "byte order"),
    ],
)
def test_what_flowio_would_misread_is_refused(keywords, cause):
    with pytest.raises(ValueError, match=f"a.fcs: .*{cause}"):
        read(write(keywords=keywords))


def test_one_of_several_data_sets_must_be_chosen():
    Path("a.fcs").write_bytes(data_set(keywords={"$NEXTDATA": len(data_set())}) + data_set(DYES))
    with pytest.raises(ValueError, match=r"\[200, 200\] events.*variable"):
        read("a.fcs")
    np.testing.assert_array_equal(read("a.fcs", variable=2).compute(), DYES)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [("TIME", {}), ("HDR-T", {}), ("Time MSW", {}), ("T0", {"$P1TYPE": "Time"})],
)
def test_time_is_left_out(name, keywords):
    with open_source(write("a.fcs", SEEN, keywords, [name, "Timer-A"])) as source:
        assert (source.columns, source.left_out[name]) == (["Timer-A"], "time")


def test_a_study_with_an_unlabelled_control_and_an_empty_file():
    write("-ctrl.fcs")
    write("empty.fcs", SEEN[:0])
    write("stained.fcs", SEEN[:50], {"$P1S": "CD4", "$P2S": "CD8"})
    assert list(read("*.fcs").columns) == ["CD4", "CD8"]
    for name in ("CD8", "FL2"):
        assert read("*.fcs", columns=[name]).compute()[name].tolist() == [
            *SEEN[:, 1],
            *SEEN[:50, 1],
        ]
        assert list(read("*.fcs", exclude=[name]).columns) == ["CD4"]
    assert (
        CliRunner().invoke(app, "fit *.fcs -k 2 --method kmeans --no-report -o out").exit_code == 0
    )
    counts = pd.read_csv("out/counts.csv", index_col="file").sum(axis=1).to_dict()
    assert counts == {"./-ctrl.fcs": 200, "empty.fcs": 0, "stained.fcs": 50}
    assert set(pd.read_parquet("out/labels.parquet").file) <= set(counts)


def by_hand(path, dtype):
    """The keywords and the stored events of a file's first data set."""
    content = path.read_bytes()
    first, last, start = (int(content[at : at + 8]) for at in (10, 18, 26))
    text = content[first : last + 1].decode("latin-1")
    words = re.split(re.escape(text[0]), text[1:].replace(2 * text[0], "?"))
    keywords = dict(zip(words[::2], words[1::2], strict=False))
    shape = int(keywords["$TOT"]), int(keywords["$PAR"])
    return keywords, np.frombuffer(content, dtype, shape[0] * shape[1], start).reshape(
        shape
    ).astype(float)


def test_a_real_file_is_compensated(reference):
    keywords, events = by_hand(path := reference / "real/files/68983.fcs", ">f4")
    np.testing.assert_array_equal(read(path, compensate=False).compute(), events[:, 1:])
    matrix = np.array(keywords["SPILL"].split(",")[12:], float).reshape(11, 11)
    found = read(path, compensate=True).compute()
    np.testing.assert_allclose(found.iloc[:, 6:] @ matrix, events[:, 7:], atol=1e-6)
    assert list(found.columns[5:9]) == ["SSC-W", "GFP", "CD8", "l/d"]


@pytest.mark.parametrize(("name", "n_times"), [("macsquant_3.0.fcs", 1), ("macsquant_3.1.fcs", 3)])
def test_miltenyis_files(reference, name, n_times):
    _, events = by_hand(path := reference / "real/files" / name, "<f4")
    assert (np.diff(events[:, :n_times], axis=0) >= 0).all()
    np.testing.assert_array_equal(read(path).compute(), events[:, n_times:])


def test_coulters_file_and_one_of_24_bits(reference):
    keywords, events = by_hand(path := reference / "real/files/coulter.lmd", "<u2")
    with pytest.warns(UserWarning, match="The first is read"):
        found = read(path).compute()
    decades, least = map(float, keywords["$P3E"].split(","))
    np.testing.assert_allclose(
        found["FL1 Log"], least * 10 ** (decades * (events[:, 2] % 1024) / 1024)
    )
    assert list(read(path, variable=2).columns) == ["FS", "SS", "FL1", "FL2", "FL3", "FL4", "FL5"]
    with pytest.raises(ValueError, match="values of 24 bits"):
        read(reference / "real/files/cytek_24bit.fcs")


@pytest.mark.parametrize("variable", [1, 2])
def test_coulters_percentages_are_not_applied_and_that_is_said(reference, variable):
    path = reference / "real/files/coulter.lmd"
    with pytest.warns(UserWarning, match=r"coulter.lmd.*\$DFCiTOj is not applied"):
        found = read(path, variable=variable).compute()
    np.testing.assert_array_equal(found, read(path, variable=variable, compensate=False).compute())


@pytest.mark.filterwarnings("error::UserWarning")
def test_percentages_get_a_notice_only_if_they_are_all_that_states_a_spillover():
    with pytest.warns(UserWarning, match="DFCiTOj is not applied"):
        np.testing.assert_array_equal(read(write(keywords={"$DFC1TO2": "50.0"})).compute(), SEEN)
    np.testing.assert_array_equal(read("a.fcs", compensate=False).compute(), SEEN)
    np.testing.assert_array_equal(read(write(keywords={"$DFC1TO2": "0.00"})).compute(), SEEN)
    both = write(keywords={"$DFC1TO2": "50.0", "SPILL": SPILL})
    np.testing.assert_allclose(read(both, compensate=True).compute(), DYES, atol=1e-9)


@pytest.mark.parametrize("compensate", [True, False])
@pytest.mark.parametrize(
    "step",
    [lambda X: X, lambda X: np.arcsinh(X[["FL2", "FL1"]] / 150), lambda X: dd.from_pandas(X, 2)],
)
def test_a_computed_frame_remembers_its_compensation(monkeypatch, compensate, step):
    monkeypatch.setattr("daskclust.io.readers.sizes.CHUNK_BYTES", 4000)
    paths = [write(name, keywords={"SPILL": SPILL}) for name in ("a.fcs", "b.fcs")]
    same, other = (
        step(read(paths, compensate=each).compute()) for each in (compensate, not compensate)
    )
    model = KMeans(1).fit(same)
    assert len(model.predict(same)) == 400
    with pytest.raises(ValueError, match=f"Read them with compensate={compensate}"):
        model.predict(other)
