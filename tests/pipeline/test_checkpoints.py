"""A fit that is cut short resumes where it stopped, and a checkpoint that is not its own is
refused.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from cluster_kit import Cue, calm, fail, model, outcome, source
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load
from daskclust.cli import app

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def one_task_at_a_time():
    """On threads, the tasks of a failed pass would run on and disturb the count of reads."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "fit.checkpoint"


def few_rows(number):
    """Whole numbers from a stream that NumPy has frozen, so that a stored checkpoint stays true to
    them.
    """
    random = np.random.RandomState(number)
    rows = random.randint(0, 1000, (2, 50, 2)).sum(axis=0) + 1500 * random.randint(0, 3, (50, 1))
    return rows.astype(float)


def small(cue=None, make=few_rows, n_chunks=6):
    return source(cue, make, n_chunks, make(0).shape)


def interrupt(estimator, folder, read, data=source, **options):
    with pytest.raises(OSError, match="the storage is gone"):
        estimator.fit(data(Cue(folder, read, fail)), **options)


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    with path.open("wb") as file:
        np.savez(file, **change(arrays))


def test_storage_fails_at_each_pass_in_turn(path, tmp_path):
    expected, passes = calm()
    assert passes >= 4
    interrupt(model(checkpoint=path), tmp_path, 1)
    for _ in range(passes - 1):  # each call gets one pass further
        interrupt(model(checkpoint=path), tmp_path, 2)
    resumed = model(checkpoint=path).fit(source())
    assert resumed.n_passes_ == 1
    assert outcome(resumed) == expected


@pytest.mark.parametrize(
    ("kind", "parameters", "weighted"),
    [
        (KMeans, {"init": np.arange(10.0).reshape(5, 2), "n_clusters": 5, "tol": 0}, False),
        (TrimmedKMeans, {"scale": "robust", "random_state": 1, "n_init": 2}, True),
        (model, {"assignment": "soft", "scale": "standard", "max_iter": 3}, False),
        (model, {"restriction": "deter", "solver": "dykstra", "missing": "skip"}, True),
    ],
)
def test_every_method_resumes_from_every_pass(path, tmp_path, kind, parameters, weighted):
    options = {"sample_weight": np.linspace(0, 2, 300)} if weighted else {}
    whole = kind(**parameters).fit(small(), **options)
    for read in range(1, whole.n_passes_ + 1):
        path.unlink(missing_ok=True)
        interrupt(kind(**parameters, checkpoint=path), tmp_path, read, small, **options)
        assert outcome(kind(**parameters, checkpoint=path).fit(small(), **options)) == outcome(
            whole
        )


def test_the_driver_is_killed(path, tmp_path):
    program = "import sys; from cluster_kit import *; "
    program += "model(checkpoint=sys.argv[1]).fit(source(Cue(sys.argv[2], 4, die)))"
    killed = subprocess.run([sys.executable, "-c", program, path, tmp_path], cwd=HERE.parent)
    assert killed.returncode == -signal.SIGKILL
    resumed = model(checkpoint=path).fit(source())
    assert (outcome(resumed), resumed.n_passes_ + 3) == calm()


def test_the_driver_is_killed_while_it_writes(path):
    program = f"""
import os, pipeline.test_checkpoints as tests, cluster_kit
writes = iter([os.fsync] * 3 + [cluster_kit.die])
os.fsync = lambda handle: next(writes)(handle)
cluster_kit.model(checkpoint={str(path)!r}).fit(tests.small())
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=HERE.parent).returncode
        == -signal.SIGKILL
    )
    resumed, whole = model(checkpoint=path).fit(small()), model().fit(small())
    assert outcome(resumed) == outcome(whole)
    assert resumed.n_passes_ == whole.n_passes_ - 1
    assert os.listdir(path.parent) == [
        path.name
    ]  # the half-written file holds rows, and is cleared away


def test_a_full_disk_leaves_the_last_checkpoint_whole(path, tmp_path, monkeypatch):
    interrupt(model(checkpoint=path), tmp_path, 1, small)
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="the storage is gone"):
            model(checkpoint=path).fit(small())
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    assert outcome(model(checkpoint=path).fit(small())) == outcome(model().fit(small()))


def test_a_drawn_seed_is_kept(path, tmp_path):
    def unseeded(checkpoint):
        return model(random_state=None, checkpoint=checkpoint, max_iter=1)

    interrupt(unseeded(path), tmp_path, 1)
    twin = shutil.copy(path, tmp_path / "twin")
    interrupt(unseeded(path), tmp_path, 3)
    resumed = outcome(unseeded(path).fit(source()))
    assert resumed == outcome(unseeded(twin).fit(source()))
    assert resumed != outcome(unseeded(tmp_path / "new").fit(source()))


def test_a_finished_checkpoint_costs_one_pass(path):
    first = model(checkpoint=path).fit(small())
    again = model(checkpoint=path).fit(small())
    assert (outcome(again), again.n_passes_) == (outcome(first), 1)


def one_value_changed(number):
    rows = few_rows(number)
    rows[7, 1] += number == 4
    return rows


@pytest.mark.parametrize("read", [2, None], ids=["searched", "finished"])
@pytest.mark.parametrize(
    "other",
    [
        small(make=one_value_changed),
        small(make=lambda number: few_rows(number)[::-1]),
        small(make=lambda number: few_rows(number)[:-1]),
        small(n_chunks=7),
        small()[:, :1],
        small().astype(np.float32),
    ],
    ids=["value", "order", "length", "chunks", "columns", "dtype"],
)
def test_other_data_is_refused(path, tmp_path, read, other):
    if read:
        interrupt(model(checkpoint=path), tmp_path, read, small)
    else:
        model(checkpoint=path).fit(small())
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"fit\.checkpoint belongs to .*other data.*Delete it"):
        model(checkpoint=path).fit(other)
    assert path.read_bytes() == before


@pytest.mark.parametrize("weights", [None, np.arange(300.0)])
def test_other_weights_are_refused(path, weights):
    model(checkpoint=path).fit(small(), sample_weight=np.ones(300))
    with pytest.raises(ValueError, match="other data"):
        model(checkpoint=path).fit(small(), sample_weight=weights)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (model(n_clusters=4), "n_clusters was 3, now 4"),
        (model(alpha=0.1), "alpha was 0.05, now 0.1"),
        (model(random_state=1), "random_state was 0, now 1"),
        (model(scale="robust"), "scale was 'auto', now 'robust'"),
        (model(init=np.eye(3, 2), n_init="auto"), "init was None"),
        (KMeans(3), "method was 'tclust', now 'kmeans'"),
    ],
)
def test_other_settings_are_refused_by_name(path, tmp_path, other, reason):
    interrupt(model(checkpoint=path), tmp_path, 2, small)
    with pytest.raises(ValueError, match=reason):
        other.set_params(checkpoint=path).fit(small())


@pytest.mark.parametrize("content", [b"", b"my notes\n", b"PK\x03\x04 and no more"])
def test_another_kind_of_file_is_refused_and_kept(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match="is not a daskclust checkpoint"):
        model(checkpoint=path).fit(small())
    assert path.read_bytes() == content


def test_damage_is_refused_or_harmless(path):
    expected = outcome(model(checkpoint=path).fit(small()))
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    damaged = [whole[:end] for end in rng.integers(len(whole), size=10)]
    for at in [*rng.integers(len(whole), size=150), *range(len(whole) - 90, len(whole))]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
    refusals = []
    for content in damaged:
        path.write_bytes(content)
        try:
            assert outcome(model(checkpoint=path).fit(small())) == expected
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert all("is damaged" in refusal for refusal in refusals)


def test_a_missing_array_is_damage(path):
    model(checkpoint=path).fit(small())
    rewrite(
        path,
        lambda arrays: {
            name: each for name, each in arrays.items() if name != "start.models.centers"
        },
    )
    with pytest.raises(ValueError, match="is damaged"):
        model(checkpoint=path).fit(small())


def test_a_newer_version_is_refused_whatever_its_layout(path):
    model(checkpoint=path).fit(small())
    rewrite(
        path, lambda _: {"header": json.dumps({"format": "daskclust-checkpoint", "version": 5})}
    )
    with pytest.raises(ValueError, match="version 5, which needs a newer daskclust"):
        model(checkpoint=path).fit(small())


def test_nothing_is_pickled_or_unpickled(path, tmp_path):
    class Telltale:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    model(checkpoint=path).fit(small())
    with np.load(path, allow_pickle=False) as archive:
        assert {each.dtype.kind for each in archive.values()} <= set("biufU")
    rewrite(path, lambda arrays: arrays | {"start.models.centers": np.array([Telltale()])})
    with pytest.raises(ValueError, match="is damaged"):
        model(checkpoint=path).fit(small())
    assert not (tmp_path / "unpickled").exists()


def test_the_file_is_private_because_it_holds_rows(path):
    model(checkpoint=path).fit(small())
    assert path.stat().st_mode & 0o077 == 0


def test_an_unwritable_place_is_found_before_any_read(tmp_path):
    cue = Cue(tmp_path)
    with pytest.raises(OSError, match="reads"):
        model(checkpoint=cue.tally / "fit.checkpoint").fit(small(cue))
    assert cue.reads == 0


def stored_model(checkpoint):
    return model(
        init=[[0, 0], [300, 300], [600, 600]],
        n_init="auto",
        assignment="hard",
        tol=1e-8,
        checkpoint=checkpoint,
    )


def test_a_checkpoint_of_the_first_release_still_resumes(tmp_path):
    """The file is `stored_model` on `small`, cut short in its sixth pass. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "version-1.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="belongs to other data"):
        stored_model(path).fit(small(make=one_value_changed))
    assert Path(path).read_bytes() == (HERE / "stored" / "version-1.checkpoint").read_bytes()
    interrupt(
        stored_model(path), tmp_path, 2, small
    )  # after it has been written in the current format
    resumed = stored_model(path).fit(small())
    whole = stored_model(None).set_params(scale=None).fit(small())
    assert resumed.n_iter_ < whole.n_iter_  # it had made two updates
    np.testing.assert_allclose(resumed.covariances_, whole.covariances_, rtol=1e-9)
    assert np.array_equal(*dask.compute(resumed.labels_, whole.labels_))


def test_a_checkpoint_of_the_first_release_keeps_its_columns_unscaled(tmp_path):
    path = shutil.copy(HERE / "stored" / "version-1.checkpoint", tmp_path)
    assert stored_model(None).fit(small()).scale_ is not None
    assert [stored_model(path).fit(small()).scale_ for _ in range(2)] == [None, None]


def stored_soft_model(checkpoint):
    centers = [[1000, 1000], [2000, 2000], [4000, 4000]]
    return stored_model(checkpoint).set_params(init=centers, assignment="soft", tol=0, max_iter=300)


@pytest.mark.parametrize("version", [2, 3])
def test_checkpoints_of_later_formats_still_resume(tmp_path, version):
    """Each file is `stored_soft_model` on `small`, cut short in its fifth pass.

    Never write them anew.
    """
    path = shutil.copy(HERE / "stored" / f"version-{version}.checkpoint", tmp_path)
    resumed = stored_soft_model(path).fit(small())
    # That fit's first steps were unscaled. The constraint does not bind, so no later step differs.
    whole = stored_soft_model(None).set_params(scale=None).fit(small())
    with np.load(path) as archive:
        # The steps went on from the file's model, which had left the given centres far behind.
        start = archive["start.models.centers"][0]
    np.testing.assert_allclose(start, resumed.cluster_centers_, atol=10)
    np.testing.assert_allclose(resumed.covariances_, whole.covariances_, rtol=1e-9)
    assert np.array_equal(*dask.compute(resumed.labels_, whole.labels_))


def test_a_merged_checkpoint_of_format_2_still_resumes(tmp_path):
    """The file is a default MergedTCLUST on `small`, cut short after its scan.

    Never write it anew.
    """
    path = shutil.copy(HERE / "stored" / "merged-version-2.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="belongs to other data"):
        MergedTCLUST(random_state=0, checkpoint=path).fit(small(make=one_value_changed))
    whole = MergedTCLUST(random_state=0).fit(small())
    for _ in range(2):  # the second time, it is in the current format
        resumed = MergedTCLUST(random_state=0, checkpoint=path).fit(small())
        assert np.array_equal(*dask.compute(resumed.labels_, whole.labels_))


def test_a_k_means_checkpoint_of_format_2_resumes_under_its_default_tol(tmp_path):
    """The file is a default fit of `small` with three clusters. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "kmeans-version-2.checkpoint", tmp_path)
    resumed = KMeans(3, random_state=0, checkpoint=path).fit(small())
    assert resumed.inertia_ == pytest.approx(KMeans(3, random_state=0).fit(small()).inertia_)


@pytest.mark.parametrize(
    ("name", "kind"), [("merged", MergedTCLUST), ("kmeans", partial(KMeans, 3))]
)
def test_finished_checkpoints_of_format_3_still_open(tmp_path, name, kind):
    """Each file is a default fit of `small`. Never write them anew."""
    path = shutil.copy(HERE / "stored" / f"{name}-version-3.checkpoint", tmp_path)
    resumed, whole = (kind(random_state=0, checkpoint=each).fit(small()) for each in (path, None))
    assert np.array_equal(*dask.compute(resumed.labels_, whole.labels_))
    # The file is now in the current format.
    assert kind(random_state=0, checkpoint=path).fit(small()).n_passes_ == 1


def test_a_warm_start_of_format_3_resumes_though_it_stored_the_default_scale(tmp_path):
    """The model is a fit of `small` with scale="standard". Never write the files anew."""
    start = load(HERE / "stored" / "warm-start-version-3.json")
    path = shutil.copy(HERE / "stored" / "warm-start-version-3.checkpoint", tmp_path)
    resumed, whole = (KMeans(3, init=start, checkpoint=each).fit(small()) for each in (path, None))
    assert np.array_equal(*dask.compute(resumed.labels_, whole.labels_))


def shop():
    """A table that stays true to the stored checkpoints, and each row's segment."""
    random = np.random.RandomState(0)
    segments = random.randint(0, 3, 300)
    spreads = random.randint(0, 1000, (2, 300, 2)).sum(axis=0) // [1, 2]
    numbers = spreads + segments[:, None] * [3000, 15000]
    table = pd.DataFrame(numbers, columns=["visits", "spend"])
    table["plan"] = np.array(["basic", "plus", "pro"])[segments]
    return table, segments


def test_a_checkpoint_of_format_3_with_a_category_still_knows_its_rows(tmp_path):
    """The file is a default TCLUST of `shop`. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "table-version-3.checkpoint", tmp_path)
    table, segments = shop()
    resumed = TCLUST(3, random_state=0, checkpoint=path)
    for other in table[::-1], table.add_prefix("other_"):
        with pytest.raises(ValueError, match="other data"):
            resumed.fit(other)
    assert adjusted_rand_score(segments, resumed.fit(table).predict(table, trim=False)) == 1


def test_a_model_of_format_3_ends_within_the_constraint_in_the_new_units(tmp_path):
    """The file is a default TCLUST of these rows, which it left unscaled. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "numbers-version-3.checkpoint", tmp_path)
    rows = shop()[0][["visits", "spend"]].to_numpy() / [1, 4]
    resumed = TCLUST(3, random_state=0, checkpoint=path).fit(rows)
    values = np.linalg.eigvalsh(resumed.covariances_ / np.outer(resumed.scale_, resumed.scale_))
    assert values.max() / values.min() == pytest.approx(12)
    whole = TCLUST(3, random_state=0).fit(rows)
    assert resumed.log_likelihood_ == pytest.approx(whole.log_likelihood_, rel=1e-3)


def test_the_command_resumes_though_it_now_reads_a_counter_and_takes_missing_cells(tmp_path):
    """The file is that of this command in format 3. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "command-version-3.checkpoint", tmp_path)
    table, segments = shop()
    table["line"] = np.arange(len(table))

    def fit(rows):
        rows.to_csv(tmp_path / "shop.csv", index=False)
        command = ["fit", tmp_path / "shop.csv", "-k", 3, "--seed", 0, "--checkpoint", path]
        command += ["-o", tmp_path / "out", "--no-report"]
        return CliRunner().invoke(app, list(map(str, command)))

    assert "belongs to other data" in " ".join(fit(table[1:]).output.split())
    result = fit(table)
    assert result.exit_code == 0, result.output
    resumed = load(tmp_path / "out" / "model.json")
    assert resumed.missing == "partial"
    assert resumed.summary()["left_out"] == {"line": "row counter"}
    assert adjusted_rand_score(segments, resumed.predict(table, trim=False)) == 1


def test_a_checkpoint_of_format_3_resumes_on_rows_that_now_stay_sparse(tmp_path):
    """The file is a fit of such rows with these parameters. Never write it anew."""
    path = shutil.copy(HERE / "stored" / "sparse-version-3.checkpoint", tmp_path)
    groups = np.arange(90) % 3
    cells = (np.random.default_rng(0).random((90, 120)) < 0.02) * 1.0
    cells[np.arange(90), groups] = 8.0
    rows = csr_array(cells)
    resumed = TrimmedKMeans(3, alpha=0.05, random_state=0, checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        resumed.fit(rows[:60])
    for _ in range(2):  # The second time, the file is in the current format.
        assert adjusted_rand_score(groups, resumed.fit(rows).predict(rows, trim=False)) == 1
