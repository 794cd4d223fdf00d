"""`daskclust predict`."""

from typing import Annotated

from daskclust.cli.files import REPORT
from daskclust.cli.flags.computing import Computing
from daskclust.cli.flags.output import Output
from daskclust.cli.flags.reading import Inputs, Reading
from daskclust.cli.flags.shared import Missing, ModelFile, option

EXAMPLES = ["predict out/model.json new.csv --keep id --format csv -o new"]

NoTrim = Annotated[
    bool, option("Model", "Give every row its best cluster, however badly it fits.", "--no-trim")
]
Report = Annotated[
    bool, option("Output", "Write report.html, on the clusters and on what moved.", "--report")
]


def run(
    *,
    model_file: ModelFile,
    inputs: Inputs,
    no_trim: NoTrim = False,
    missing: Missing = None,
    report: Report = False,
    reading: Reading,
    output: Output,
    computing: Computing,
) -> None:
    """Label new rows with a saved model. Columns are matched by name."""
    from daskclust.cli.job import open_job
    from daskclust.cli.models import for_new_rows, read_model_file, with_names
    from daskclust.cli.opening import InputRequest
    from daskclust.cli.results import name_new_topics, write_prediction
    from daskclust.cli.summaries import print_prediction
    from daskclust.explain.topics import awaits_topics

    stored = read_model_file(model_file, reading.storage_option)
    model = with_names(stored.model, output.names)
    request = InputRequest(inputs, reading, model)
    files = [REPORT] if report else []
    with open_job(request, output, computing, files, also_read=[stored.path]) as job:
        model = for_new_rows(model, missing, job.source.feature_dim)
        if awaits_topics(model) and job.source.texts is not None:
            job, model = name_new_topics(job, model)
        written = write_prediction(job, model, model_file, trim=not no_trim)
    print_prediction(job, written)
