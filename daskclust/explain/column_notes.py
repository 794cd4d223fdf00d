"""Notes on what a fit did not take at its face value: missing cells, codes, and whole columns."""

import numpy as np

from daskclust.columns.by_name import NAMED_AS_KEY
from daskclust.common.messages import Message, Parameter
from daskclust.explain.notes import Doubt, Kind, Note, counted, listing, quoted_columns
from daskclust.inputs.tables import BESIDE_A_VECTOR
from daskclust.model.model import Model
from daskclust.model.schema import Schema

# Only a column of numbers is left out for one of these reasons, and it may be a measure.
_DOUBTFUL_REASONS = (NAMED_AS_KEY, "row counter", "timestamp")


def column_notes(model: Model) -> list[Note | None]:
    """The result of each check of the model's columns."""
    schema = model.schema
    return [
        _left_out_numbers(model),
        _vector_alone(schema),
        _missing_cells(schema),
        _missing_codes(schema),
        _fill_values(schema),
    ]


def _left_out_numbers(model: Model) -> Note | None:
    # A date may have been a number or not, and only the fit's own model knows which.
    numbers = set(model.cut.numbers or ())
    reasons = {
        name: reason
        for name, reason in model.schema.left_out.items()
        if reason in _DOUBTFUL_REASONS or (reason == "date" and name in numbers)
    }
    if not reasons:
        return None
    # Every column is named, so that no measure is dropped in silence.
    listed = ", ".join(f"{name!r} ({reason})" for name, reason in reasons.items())
    return Doubt.of(
        Kind.LEFT_OUT_NUMBERS,
        f"These columns were left out: {listed}. If one is a measurement, keep it with ",
        Parameter("column_weights", {next(iter(reasons)): 1}),
        ".",
    )


def _vector_alone(schema: Schema) -> Note | None:
    names = [name for name, reason in schema.left_out.items() if reason == BESIDE_A_VECTOR]
    if not names:
        return None
    noun = "vectors" if len(schema.vectors) > 1 else "vector"
    vectors = listing([repr(name) for name in schema.vectors])
    return Note.of(
        Kind.VECTOR_ALONE,
        f"The fit clustered the {noun} {vectors} alone, without {quoted_columns(names)}. ",
        "To use such a column too, set ",
        Parameter("column_weights", {names[0]: 1}),
        ".",
    )


def _missing_cells(schema: Schema) -> Note | None:
    counts = schema.missing_cells
    if not counts:
        return None
    names = sorted(counts, key=lambda name: -counts[name])
    total = counted(sum(counts.values()), "missing cell")
    if schema.missing_codes:
        # The codes are counted in a sample.
        total = f"about {total}"
    return Note.of(
        Kind.MISSING_CELLS,
        f"The fit met {total}, in {quoted_columns(names)}. A row counts by the cells that it has.",
    )


def _missing_codes(schema: Schema) -> Note | None:
    if not schema.missing_codes:
        return None
    names = schema.columns
    codes = sorted({code for codes in schema.missing_codes.values() for code in codes})
    return Note.of(
        Kind.MISSING_CODES,
        f"The value {' or '.join(f'{code:.0f}' for code in codes)} was taken as a code for a ",
        f"missing cell in {quoted_columns([names[a] for a in schema.missing_codes])}. ",
        "To take it as a number, set ",
        Parameter("scale", "standard"),
        ".",
    )


def _fill_values(schema: Schema) -> Note | None:
    fills = schema.suspected_fills
    if not fills:
        return None
    point = np.zeros(schema.n_features)
    point[list(fills)] = list(fills.values())
    values = schema.untransformed(point)[list(fills)].tolist()
    if fills.keys() & schema.transform_of_column().keys():
        # Undoing a transform does not give back every digit, so there is no value to paste.
        texts = list(dict.fromkeys(f"near {value:.4g}" for value in values))
        na_values = Parameter("na_values")
    else:
        texts = list(dict.fromkeys(repr(value).removesuffix(".0") for value in values))
        na_values = Parameter("na_values", texts if len(texts) > 1 else texts[0])
    fact = (
        f"The value {' or '.join(texts)} repeats far from all others in "
        f"{quoted_columns([schema.columns[a] for a in fills])}, as a fill value does."
    )
    remedy = Message("To take it as missing, read the data with ", na_values, ".")
    if schema.fill_values:
        return Note.of(Kind.FILL_VALUES, fact, " Those rows are trimmed. ", remedy)
    return Doubt.of(Kind.FILL_VALUES, fact, " The fit cannot trim so many rows. ", remedy)
