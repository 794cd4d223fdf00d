"""What a column's name says of it. Names are matched by whole words, in any case and style."""

import re
from collections.abc import Hashable

# A column that is left out for this reason may be a measure, such as the key of a song.
NAMED_AS_KEY = "named as a key"

# pandas and Dask give such names to an index that they save as a column.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__")

# The patterns below match a name's words, in lower case with a space between them.
# Such a name can only be that of a key.
_SURE_KEY = re.compile(
    r"\b(id|uid|uuid|guid)$| (key|pk|fk|sk)$"
    r"|\b(user|cust|customer|order|product|part|supp|store|nation|region|item|session|row|obj"
    r"|object|record|sample|patient|account)(id|key)$"
)
# Such a name is usually that of a key. One such as `id[0]` is that of a part of a vector.
_LIKELY_KEY = re.compile(
    r"^(key|pk|fk|sk|index|idx|row( ?(no|nr|num|number|index|idx))?|zip( ?code)?|post(al)? ?code)$"
    r"|^id (?!\d+$)"
)
# Such a name asks a question, as `has_id` does, and so is that of a flag.
_FLAG = re.compile(r"^(is|has) ")
# A column with such a name may hold times since 1970.
_TIME = re.compile(
    r"\b(time|timestamp|unixtime|date|datetime|epoch|created|updated|modified)\b|\b(t|ts|dt|at)$"
)
# A column with such a name may hold a spreadsheet's dates.
_DATE = re.compile(r"\b(date|datetime|dob|birthdate)\b|^day$")
# A column with such a name may hold the numbers of accounts or telephones, or a count or a flag.
_ACCOUNT = re.compile(
    r"(number|phone|\b(no|nr|num|code|account|acct|mobile|tel|fax|ssn|ean|isbn|sku))$"
)


def reason_by_name(name: Hashable, holds_numbers: bool) -> str | None:
    """The reason to leave out a column that is named as a key, or None for any other column.

    It is "index" for a saved index and "key" for a name such as `user_id` or `ProductKey`. Numbers
    under a name that a measure may have too, such as `key`, `index` or `zip`, get `NAMED_AS_KEY`.
    """
    if is_saved_index(name):
        return "index"
    words = _words(name)
    if _FLAG.search(words):
        return None
    if _SURE_KEY.search(words):
        return "key"
    if _LIKELY_KEY.search(words):
        return NAMED_AS_KEY if holds_numbers else "key"
    return None


def is_saved_index(name: Hashable) -> bool:
    """Whether pandas or Dask gave this name to an index, as with `Unnamed: 0`."""
    return bool(_SAVED_INDEX.fullmatch(str(name)))


def is_named_as_time(name: Hashable) -> bool:
    """Whether this is a name such as `event_time` or `createdAt`. `runtime` is not."""
    return bool(_TIME.search(_words(name)))


def is_named_as_date(name: Hashable) -> bool:
    """Whether this is a name such as `order_date` or `day`. `steps_per_day` is not."""
    return bool(_DATE.search(_words(name)))


def is_named_as_account(name: Hashable) -> bool:
    """Whether this is a name such as `phone` or `account_number`."""
    return bool(_ACCOUNT.search(_words(name)))


def _words(name: Hashable) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name))
    return spaced.lower().strip()
