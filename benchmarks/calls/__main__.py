"""Print the table."""

import argparse
import warnings
from itertools import chain

import dask
from threadpoolctl import threadpool_limits

from benchmarks import calls
from benchmarks.calls import commands, functions, methods, pictures
from benchmarks.calls.races import Race, fastest_turns


def table_row(race: Race) -> str:
    ours, peer = race.prepare(race.shape, race.n_rows)
    if peer is None:
        (seconds,) = fastest_turns([ours])
        return f"| {race.title} | {1000 * seconds:.3f} | | |"
    seconds, peer_seconds = fastest_turns([ours, peer])
    ratio = seconds / peer_seconds
    return f"| {race.title} | {1000 * seconds:.3f} | {1000 * peer_seconds:.3f} | {ratio:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=calls.__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows that contain one of these")
    words = parser.parse_args().words
    races = chain(methods.races(), functions.races(), pictures.races(), commands.races())
    print("| Call | Ours, ms | Peer, ms | Ratio |\n|---|---|---|---|")
    with threadpool_limits(1), dask.config.set(scheduler="sync"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for race in races:
            if not words or any(word in race.title for word in words):
                print(table_row(race), flush=True)


if __name__ == "__main__":
    main()
