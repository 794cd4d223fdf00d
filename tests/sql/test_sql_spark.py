"""The queries of `to_sql` on Spark. They need pyspark, Java and `pytest -m by_hand`."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sql_checks import check_every_column_type, check_uses_of_the_label
from sql_databases import Database
from sql_models import (
    MIXED,
    default_model,
    fitted,
    old_and_new_rows,
    people,
    with_lists,
    with_odd_text,
)

pytestmark = [
    pytest.mark.by_hand,
    pytest.mark.filterwarnings("ignore::daskclust.DoubtfulResultWarning"),
]

LOOPBACK = "127.0.0.1"


class Spark(Database):
    """Its tables are views of Parquet files."""

    dialect = "spark"

    def __init__(self, session, folders):
        self.session = session
        self.folders = folders

    def run(self, query):
        result = self.session.sql(query)
        return result.columns, result.collect()

    def store(self, frame, table="t", types=None):
        path = self.folders.mktemp("table") / "rows.parquet"
        frame.assign(id=range(len(frame))).to_parquet(path)
        rows = self.session.read.parquet(str(path))
        casts = {
            name: rows[name].cast(sql_type.replace("TEXT", "STRING"))
            for name, sql_type in (types or {}).items()
        }
        rows.withColumns(casts).createOrReplaceTempView(table)

    def work(self, query):
        """The size of the plan. Each formula in it is evaluated at most once for a row."""
        _, rows = self.run(f"EXPLAIN {query}")
        return len(rows[0][0])


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """A session in local mode, which no other machine can reach."""
    sql = pytest.importorskip("pyspark.sql")
    scratch = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.host": LOOPBACK,
        # The queries are short, so Java's slower compiler would only cost time.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.local.dir": str(scratch),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.sql.debug.maxToStringFields": "10000",
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        builder = sql.SparkSession.builder.master("local[1]").config(map=settings)
        with builder.getOrCreate() as session:
            yield Spark(session, tmp_path_factory)


@pytest.mark.parametrize("case", ["log", "merged cosine", "partial mixed"])
def test_labels_are_those_of_predict(spark, case):
    frame = old_and_new_rows(case)
    assert_array_equal(spark.labels(fitted(case), frame), fitted(case).predict(frame))


def test_a_random_table_of_every_column_type(spark):
    check_every_column_type(spark, seed=0)


def test_a_type_that_loses_the_values_is_refused(spark):
    frame = people(0, 3)[MIXED].assign(town=pd.Timestamp("2024-01-31").date())
    with pytest.raises(Exception, match="column 'town' has a type"):
        spark.labels(fitted("mixed"), frame)


@pytest.mark.parametrize("model_and_rows", [with_odd_text, with_lists])
def test_odd_text_and_lists(spark, model_and_rows):
    model, frame = model_and_rows()
    assert_array_equal(spark.labels(model, frame), model.predict(frame))


def test_filters_joins_and_groups_work_out_each_label_once(spark):
    check_uses_of_the_label(spark, default_model(), people(0, 100)[MIXED])
