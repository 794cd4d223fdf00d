"""A long search as several independent ones, which run as Dask tasks."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.in_memory import TASK_COST
from daskclust.execution.searches import run_searches
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting
from daskclust.methods.problem import Budget
from daskclust.methods.starts.optima import elite
from daskclust.methods.starts.rounds import search_in_rounds, starts_in_round
from daskclust.methods.starts.strata import Samples

# A long search is this many independent ones on any machine, so that a seed gives one result.
N_SEARCHES = 2


def search_in_tasks(
    samples: Samples,
    setting: Setting,
    family: Family,
    budget: Budget,
    rng: np.random.Generator,
    known: ModelBatch | None,
) -> Run:
    """Search in rounds. If steps are long, independent searches share the work, as Dask tasks.

    Together they find optima that are as good as one search would with all the work.
    """
    task_budget = replace(budget, work=budget.work / N_SEARCHES)
    has_long_steps = samples.fine.cost(setting.k, family) >= TASK_COST
    leaves_a_race = starts_in_round(samples, setting.k, family, task_budget.work) >= 2
    if budget.n_starts or not has_long_steps or not leaves_a_race:
        return search_in_rounds(samples, setting, family, budget, rng, known)
    jobs = [
        [_search_as_task, setting, family, task_budget, task_rng, known]
        for task_rng in rng.spawn(N_SEARCHES)
    ]
    results = run_searches(samples, jobs, budget.work, suit_threads=True)
    return elite(Run.join(results), samples.fine, family)


def _search_as_task(
    samples: Samples,
    setting: Setting,
    family: Family,
    budget: Budget,
    rng: np.random.Generator,
    known: ModelBatch | None,
) -> Run:
    return search_in_rounds(samples.with_own_count(), setting, family, budget, rng, known)
