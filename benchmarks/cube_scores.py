"""Whether the scores of 21 cm cubes help a likelihood model, and what their gradients cost.

    python benchmarks/cube_scores.py FOLDER

The folder keeps the tables and the results, and a second run carries on from them. It needs 2.4 GB for a while.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import timing

# isort: split
import numpy as np
from ledger import Ledger, mean_and_error

import l21

STATISTICS = ["power", "lmoments"]
SIMULATIONS, REALISATIONS, CASES = 1000, 200, 150
ARMS = {"none": 0.0, "chosen": None}


def make_tables(folder: Path) -> dict[str, float]:
    fresh = l21.simulate("semi-numerical", CASES, seed=2)
    l21.summarize(fresh, STATISTICS, realisations=1, seed=2, out=folder / "test.h5")
    suite = l21.simulate("semi-numerical", SIMULATIONS, gradients=True, seed=1, out=folder / "suite.h5")
    l21.summarize(suite, STATISTICS, realisations=REALISATIONS, seed=1, out=folder / "table.h5")
    (folder / "suite.h5").unlink()
    return {}


def costs(count: int = 96) -> dict[str, float]:
    """The CPU seconds a simulation of each step, with 1000 realisations."""
    simulate = partial(l21.simulate, "semi-numerical", count, seed=3, threads=1)
    suite = simulate(gradients=True)
    summarize = partial(l21.summarize, suite, STATISTICS, telescope=l21.Telescope(), seed=1, threads=1)
    summarize(realisations=1, scores=False)  # computes the uv coverage
    steps = {
        "simulate": simulate,
        "simulate with gradients": partial(simulate, gradients=True),
        "summarize": partial(summarize, scores=False),
        "summarize with scores": summarize,
    }
    return {name: seconds / count for name, seconds in timing.best_times(steps, 1, time.process_time).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    ledger = Ledger(given.folder / "cube-scores.jsonl")
    ledger.fill(lambda step: make_tables(given.folder), step="tables")
    table, test = (l21.load(given.folder / name) for name in ("table.h5", "test.h5"))

    def measure(seed, budget, arm):
        start = time.process_time()
        # Each seed has its own simulations, as far as the table reaches.
        own = table.subset(np.sort((seed * budget + np.arange(budget)) % len(table)))
        model = l21.train(own, score_weight=ARMS[arm], seed=seed, threads=1)
        training = time.process_time() - start
        result = l21.evaluate(model, test, draws=100, seed=1, threads=1)
        return {
            "information": float(np.mean(result.log_posterior - test.prior.log_prob(test.theta))),
            "weight": model.settings["training"]["score_weight"],
            "training": training,
        }

    for seed, budget, arm in itertools.product(range(given.seeds), given.budgets, ARMS):
        ledger.fill(measure, seed=seed, budget=budget, arm=arm)
    ledger.fill(lambda step: costs(), step="costs")

    print(f"\n{timing.hardware()}\n\n| CPU time a simulation | |\n|---|---|")
    for name, seconds in ledger.rows(step="costs")[0].items():
        if name not in ("step", "seconds"):
            print(f"| {name} | {timing.duration(seconds)} |")
    print("\n| simulations | nats without | with scores | gain | weights chosen | seconds to train |")
    print("|---" * 6 + "|")
    for budget in given.budgets:
        arms = [ledger.rows(budget=budget, arm=arm)[: given.seeds] for arm in ARMS]
        without, scored = (np.array([row["information"] for row in rows]) for rows in arms)
        cells = ["{:.2f} ± {:.2f}".format(*mean_and_error(values)) for values in (without, scored, scored - without)]
        weights = ", ".join(f"{row['weight']:g}" for row in arms[1])
        seconds = ", ".join(f"{np.mean([row['training'] for row in rows]):.0f}" for rows in arms)
        print(f"| {budget} | {' | '.join(cells)} | {weights} | {seconds} |")


if __name__ == "__main__":
    main()
