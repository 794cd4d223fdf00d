import copy
import gc
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from daskclust import KMeans, read
from daskclust.io.readers import open_source, sizes
from daskclust.io.readers.text import parser

ROWS = [[1.5, -2.25], [1200.5, 0.125], [3.75, 4.5]]
CLEAN = "a,b\n1.5,-2.25\n1200.5,0.125\n3.75,4.5\n"
BODY = CLEAN.removeprefix("a,b\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(parser, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 8192)


SAVED_FORMS = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "no-extension": CLEAN,
    "packed.CSV.GZ": gzip.compress(CLEAN.encode()),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "bars.csv": CLEAN.replace(",", "|"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "decimal-commas.csv": GERMAN,
    "decimal-commas-no-header.csv": GERMAN.removeprefix("a;b\n"),
    "commas-in-names.txt": CLEAN.replace(",", "\t").replace("a\tb", "a, in m\tb"),
    "semicolon-in-a-name.csv": '"a;1",b\n' + BODY,
    "bom.csv": "\ufeff" + CLEAN,
    "bom-no-header.csv": "\ufeff" + BODY,
    "windows.csv": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.strip(),
    "blank-rows.csv": "\n,\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "padded.csv": CLEAN.replace(",", " , "),
    "quoted.csv": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.split()),
    "trailing-separators.csv": CLEAN.replace("\n", ",,\n"),
    "no-header.csv": BODY,
    "pandas-index.csv": pd.DataFrame(ROWS, columns=["a", "b"]).to_csv(),
    "pandas-index-twice.csv": pd.DataFrame(ROWS, columns=["a", "b"])
    .rename_axis("Unnamed: 0")
    .reset_index()
    .to_csv(),
    "pandas-numbered.csv": pd.DataFrame(ROWS).to_csv(),
    "pandas-numbered-no-index.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "typeset-minus.csv": CLEAN.replace("-", "−"),
    "notes.csv": 'a,b,note\n1.5,-2.25,"two\nlines, here"\n1200.5,0.125,a 5" pipe\n3.75,4.5,\n',
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_rows(write, name):
    assert read(write(SAVED_FORMS[name], name)).compute().to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "named", "options"),
    [
        ("Sales 2024\n\n" + CLEAN, "skip_rows", {"skip_rows": 2}),
        ("Sales,\n,\n" + CLEAN, "skip_rows=2", {"skip_rows": 2}),
        ("Sales\n" + GERMAN, "skip_rows", {"skip_rows": 1}),
        ("Sales\n" + CLEAN.replace(",", "\t"), "skip_rows", {"skip_rows": 1}),
        ("Year,2024\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
        ("sep=;\n" + GERMAN, "skip_rows", {"skip_rows": 1}),
        ("a,b\nm,kg\n" + BODY, "skip_after_header=1", {"skip_after_header": 1}),
        ("2019,2020\n" + BODY, "header", {"header": True}),
        (CLEAN.replace(",", " "), "sep", {"sep": " "}),
        (GERMAN.replace(";", "\t"), 'decimal=","', {"decimal": ","}),
        ('a,b\n"1,5","-2,25"\n"1200,5","0,125"\n"3,75","4,5"\n', 'decimal=","', {"decimal": ","}),
        (GERMAN.replace("1200", "1.200"), 'decimal=","', {"decimal": ","}),
        (GERMAN.replace("1200", "1\u00a0200"), 'decimal=","', {"decimal": ","}),
        (CLEAN.replace("1200.5", '"1,200.5"'), 'decimal="."', {"decimal": "."}),
        (CLEAN.replace("a", "größe").encode("cp1252"), 'encoding="cp1252"', {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), 'encoding="utf-16"', {"encoding": "utf-16"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(write, content, named, options):
    path = write(content)
    with pytest.raises(ValueError, match=rf"rows\.csv.*{named}"):
        read(path)
    assert read(path, **options).compute().to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b", "no rows"),
        ("name\nAnn\n", "no column of numbers"),
        ("a,a\n1,2\n", "more than one column is called 'a'"),
        ("a,b\n1,2\n3\n", "line 3: 1 field"),
        ("a,b\n1,2,3\n", "line 2: 3 field"),
        ("a\n1,5\n2,5\n", "decimal"),
        ("a;b\n1,5;1.234\n", r"row 1 \(line 2\): column 'b' holds '1.234'.*decimal"),
        ("a,b\n1,$5\n2,$6\n", "column 'b' holds '.5'.*currency"),
        ("a,b\n1,5%\n2,6%\n", "column 'b' holds '5%'"),
        ("a,b\n1,2\n3,TRUE\n", "column 'b' holds 'TRUE'"),
        ("1.5,oops\n2.5,3\n", "could be column names or a row"),
        ("0,1,2\n5,3,4\n7,1,1\n", "could be column names or a row"),
        ("land,2019,2020\nPeru,5,3\nChad,7,1\n", "could be column names or a row"),
        ('a,b,note\n1,2,"big\n3,4,ok\n5,6,ok\n', "row 1 .*quote in column 'note' is not closed"),
        pytest.param(b"a,b\n" + b"1,2\n" * 5000 + b"caf\xe9\n", "encoding", id="late-latin-1"),
        (b"PK\x03\x04....", "save the sheet as CSV"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


@pytest.mark.parametrize(
    "content",
    [
        "gene,0.1,1,10\nabc,2.3,0.4,1.7\ndef,0.2,1.9,3.3\n",
        "gene,100,50,25,5\nabc,2.3,0.4,1.7,8\ndef,0.2,1.9,3.3,4\n",
        "id,10,20,30\nann,12,7,33\nbo,5,41,18\n",
        "id,12,24,36\nann,12,7,33\nbo,5,41,18\n",
        "id,17,4,23\ng1,12,7,33\ng2,5,41,18\n",
        "0.5,1,2\n2.3,0.4,1.7\n0.2,1.9,3.3\n",
    ],
)
def test_numbers_that_may_be_names_are_not_taken_for_a_row(write, content):
    path = write(content)
    with pytest.raises(ValueError, match=r"header=True.*header=False"):
        read(path)
    assert len(read(path, header=True)) == 2


@pytest.mark.parametrize("seed", range(10))
def test_measurements_with_no_header_need_no_option(write, seed):
    rng = np.random.default_rng(seed)
    for values in (rng.normal(size=(50, 3)).round(2), rng.poisson(40, size=(50, 3))):
        frame = pd.DataFrame(values, index=[f"g{i}" for i in range(50)])
        np.testing.assert_array_equal(read(write(frame.to_csv(header=False))).compute(), values)


def test_a_line_of_separators_is_a_row_and_an_empty_line_is_none(write):
    files = [write("a,b\n1,2\n,\n3,4\n,,,\n\n", "1.csv"), write("\na,b\n,\n5,6\n", "2.csv")]
    with open_source(files) as found:
        assert (len(found.data), found.n_blank_rows) == (5, 2)
    with open_source(write(",\n" + BODY)) as found:
        assert (len(found.data), found.n_blank_rows) == (4, 1)


def test_a_quoted_empty_cell_alone_on_its_line_is_missing(write):
    frame = pd.DataFrame({"a": [1.5, np.nan, 2.5]})
    pd.testing.assert_frame_equal(read(write(frame.to_csv(index=False) + "\n")).compute(), frame)


def test_a_byte_order_mark_is_dropped_when_the_encoding_is_stated(write):
    assert list(read(write("\ufeff" + CLEAN), encoding="UTF8").columns) == ["a", "b"]


def test_a_gzip_file_that_is_cut_short_is_refused(write):
    packed = gzip.compress(("a,b\n" + "".join(f"{i},{i * i}\n" for i in range(50_000))).encode())
    with pytest.raises((ValueError, OSError), match=r"rows\.csv\.gz"):
        read(write(packed[:-2000], "rows.csv.gz"))


def test_numbers_are_the_nearest_doubles(write, small_blocks):
    rng = np.random.default_rng(0)
    cells = [
        f"{rng.integers(2**62)}.{rng.integers(2**62)}e{rng.integers(-300, 280)}"
        for _ in range(2000)
    ]
    cells += ["9007199254740993", "2.2250738585072011e-308", "+.5", "5.", "1E3", "inf"]
    X = read(write("a\n" + "\n".join(cells)))
    assert X.npartitions > 1
    assert X.compute()["a"].tolist() == [float(cell) for cell in cells]
    assert X.compute().index.tolist() == list(range(len(cells)))


def test_missing_values_are_nan(write):
    X = read(
        write("a,b\n1,\n2,NA\n3, n/a\n4,#N/A\n5,NULL\n6,?\n7,-999\n8,9\n"), na_values=["?", -999]
    )
    np.testing.assert_array_equal(X.compute()["b"], [np.nan] * 7 + [9])


def test_the_source_says_what_was_left_out(write):
    path = write(
        ",a,name,day,tag,ok,unused\n0,1,Ann,2024-01-05,05.01.2024,TRUE,\n1,2,Bo,2024-01-06,06.01.2024,FALSE,\n"
    )
    with open_source(path) as found:
        assert found.data.compute().to_dict("list") == {"a": [1, 2], "ok": [1, 0]}
        assert found.columns == ["a", "ok"]
        assert found.left_out == {
            "Unnamed: 0": "index",
            "name": "text",
            "day": "date",
            "tag": "date",
            "unused": "empty",
        }
        assert found.inputs == [str(path)]


def test_one_bad_cell_far_down_is_named(write, small_blocks):
    path = write("a,b\n\n  \n" + "1,2\n" * 5000 + "3,oops\n4,5\n")
    with pytest.raises(
        ValueError, match=r"rows\.csv, row 5001 \(line 5004\): column 'b' holds 'oops'"
    ):
        read(path)
    assert len(read(path, columns=["a"])) == 5002


def test_numbers_that_start_far_down_are_not_dropped(write, small_blocks):
    with pytest.raises(ValueError, match=r"column 'b' holds 'low'.* 7 in row 5001"):
        read(write("a,b\n" + "1,low\n" * 5000 + "3,7\n"))
    late = read(write("a,b,c\n" + "1,,\n" * 5000 + "3,7,word\n")).compute()
    assert list(late) == ["a", "b"]
    assert late["b"].dropna().to_dict() == {5000: 7}


def test_files_match_by_name_in_natural_order(write, tmp_path):
    write("b;a\n6,5;5\n", "parts/part.10.csv")
    write("a,b,note\n3,4,x\n", "parts/part.2.csv")
    write("a,b\n1,2\n", "parts/part.1.csv")
    write("a,b\n", "parts/part.3.csv")
    write("Some words", "parts/README.txt")
    for inputs in (tmp_path / "parts", f"{tmp_path}/parts/*.csv"):
        X = read(inputs)
        assert X.compute().to_dict("list") == {"a": [1, 3, 5], "b": [2, 4, 6.5]}
    write("a\n7\n", "parts/part.4.csv")
    with pytest.raises(ValueError, match=r"part\.4\.csv: no column 'b'"):
        read(tmp_path / "parts")


def test_kept_columns_come_through_unchanged(write, small_blocks):
    keys = {
        "zip": ["1"] * 999 + ["007"],
        "big": [2**63 - 1 - i for i in range(1000)],
        "huge": [str(10**25 + i) for i in range(1000)],
        "land": ["NA", "12"] * 500,
        "version": ["1.1", "1.10"] * 500,
        "lat": [1.5, 2.0] * 500,
    }
    path = write(pd.DataFrame({"a": range(1000), **keys}).to_csv(index=False))
    with open_source(path, keep=list(keys)) as found:
        assert found.columns == list(found.data.columns) == ["a"]
        assert found.with_keys.divisions == found.data.divisions
        assert found.with_keys.compute()[list(keys)].to_dict("list") == keys


def test_named_columns_must_exist_and_be_numbers(write):
    path = write("a,b,name\n1,2,Ann\n")
    assert list(read(path, columns=["b", "a"]).compute().iloc[0]) == [2, 1]
    with pytest.raises(ValueError, match=r"no column 'c'.*columns.*'a', 'b', 'name'"):
        read(path, columns=["c"])
    with pytest.raises(ValueError, match="column 'name' holds 'Ann'"):
        read(path, columns=["name"], categorical=None)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": "ab"},
        {"decimal": "x"},
        {"skip_rows": -1},
        {"columns": []},
        {"encoding": "klingon"},
        {"variable": "v"},
    ],
)
def test_a_bad_option_is_named(write, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(write(CLEAN), **options)


def test_text_is_parsed_once_and_the_copy_removed(write, tmp_path):
    path = write(CLEAN)
    temp = tmp_path / "temp"
    with open_source(path, temp_dir=temp) as found:
        path.unlink()
        assert found.data.compute().to_numpy().tolist() == ROWS
        assert all(name.startswith(str(temp)) for name in found.paths)
    assert not any(temp.iterdir())


def test_a_failed_parse_leaves_no_copy(write, tmp_path, small_blocks):
    with pytest.raises(ValueError, match="oops"):
        read(write("a\n" + "1\n" * 9000 + "oops\n"), temp_dir=tmp_path / "temp")
    assert not any((tmp_path / "temp").iterdir())


@pytest.mark.parametrize(
    "derive",
    [
        lambda X: X["a"] + 0,
        lambda X: X.to_dask_array()[:, 0],
        lambda X: copy.deepcopy(X.to_delayed()[0]["a"]),
    ],
)
def test_the_copy_lives_as_long_as_something_made_from_it(write, tmp_path, derive):
    lazy = derive(read(write(CLEAN), temp_dir=tmp_path / "temp"))
    gc.collect()
    assert list(lazy.compute()) == [1.5, 1200.5, 3.75]
    del lazy
    gc.collect()
    assert not any((tmp_path / "temp").iterdir())


def test_lazy_labels_keep_the_copy(write, tmp_path):
    labels = KMeans(2, random_state=0).fit(read(write(CLEAN), temp_dir=tmp_path / "temp")).labels_
    gc.collect()
    assert list(labels.compute()) == [0, 1, 0]
    del labels
    gc.collect()
    assert not any((tmp_path / "temp").iterdir())


def test_the_copy_is_removed_at_exit(write, tmp_path):
    script = "import sys, daskclust; X = daskclust.read(sys.argv[1], temp_dir=sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, write(CLEAN), tmp_path / "temp"], check=True)
    assert not any((tmp_path / "temp").iterdir())


def test_a_last_row_of_totals_is_refused_but_a_category_of_that_name_is_data(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("shop,x,y\na,1,2\nb,3,4\nTotal,4,6\n")
    with pytest.raises(ValueError, match=r"row 3.*totals"):
        read(path)
    path.write_text("shop,x,y\nTotal,1,2\nb,3,4\nTotal,4,6\n")
    assert len(read(path)) == 3


@pytest.mark.parametrize("end", ["Gesamt,18,24\n", ",18,24\n,,\n"])
def test_totals_of_several_columns_are_refused_whatever_their_label(write, end):
    with pytest.raises(ValueError, match=r"line 14.*holds the totals"):
        read(write("name,a,b\n" + "x,1.5,2\n" * 12 + end))


@pytest.mark.parametrize("end", ["Gesamt,18,0\n", "Total,1.5,2\n"])
def test_a_last_row_with_one_sign_of_totals_is_read_with_a_warning(write, end):
    with pytest.warns(UserWarning, match="line 14.*may hold totals"):
        assert len(read(write("name,a,b\n" + "x,1.5,2\n" * 12 + end))) >= 13


@pytest.mark.filterwarnings("error")
def test_a_last_row_that_occurs_twice_is_data(write):
    filled = np.random.default_rng(0).normal(size=(50, 3))
    filled[[7, -1]] = -99999
    for values in (filled, np.eye(4)[[3, *[0, 1, 2] * 15, 3]]):
        path = write(pd.DataFrame(values).add_prefix("c").to_csv(index=False))
        np.testing.assert_array_equal(read(path).compute(), values)


def test_the_row_names_that_r_writes_under_a_short_header_are_an_index(tmp_path):
    (tmp_path / "r.tsv").write_text('"a"\t"b"\n"1"\t1.5\t2\n"2"\t3.5\t4\n')
    assert read(tmp_path / "r.tsv").compute().to_dict("list") == {"a": [1.5, 3.5], "b": [2, 4]}
