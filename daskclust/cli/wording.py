"""Turn the library's sentences into the command line's, which has flags for parameters."""

import re

_RENAMED = {
    "n_clusters": "-k",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "storage_options": "--storage-option",
    "n_rows": "--rows",
    "n_features": "--features",
}
_PARAMETERS = (
    "n_clusters|alpha|max_ratio|max_shape_ratio|restriction|equal_weights|assignment|solver|scale|missing|"
    "init|n_init|max_iter|tol|random_state|sample_weight|checkpoint|columns|keep|sep|decimal|header|skip_rows|"
    "variable|feature_dim|storage_options|temp_dir|memory_limit|n_rows|n_features|noise|separation|chunk_rows"
)
_PARAMETER = re.compile(
    rf"""(?<![\w'"/.-])(?P<name>{_PARAMETERS})(?![\w'"/-]|\.\w)"""
    r"""(?P<equals>=(?P<value>"[^"]*"|'[^']*'|\[[^]]*]|\.\.\.|[\w.+-]*\w)?)?"""
)
# The readers spell an option both ways: skip_rows=2 (--skip-rows 2).
_BOTH_WAYS = re.compile(r"\b[a-z_]+=\S* \((--[^)]+)\)")


def flag(parameter: str) -> str:
    """The flag that sets a parameter of the library."""
    return _RENAMED.get(parameter, f"--{parameter.replace('_', '-')}")


def with_flags(text: str) -> str:
    """Reword `missing="skip"` as `--missing skip`. Quoted names and paths are the user's, and stay."""
    text = re.sub(r"^X (?=has|is|must)", "The input ", text).replace(
        "use TrimmedKMeans", "use --method trimmed-kmeans"
    )
    return _PARAMETER.sub(_as_flag, _BOTH_WAYS.sub(r"\1", text))


def _as_flag(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    if not match["equals"]:
        is_plain_word = "_" not in name and not match.string.startswith(" must ", match.end())
        return name if is_plain_word else flag(name)
    if value in (None, "True"):
        return flag(name)
    if value in ("False", "None"):
        return "--no-header" if name == "header" else f"no {flag(name)}"
    value = re.sub(r"""^\[|]$|['"]""", "", value).replace(", ", ",")
    return (
        f"{flag(name)} {value}"
        if re.fullmatch(r"\w[\w.,+-]*|-\d.*|\.\.\.", value)
        else f"{flag(name)} '{value}'"
    )
