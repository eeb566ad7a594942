"""Compares the time of a mask with other libraries'. docs/performance.md has the method."""

import argparse
import sys
from itertools import product
from pathlib import Path

import numpy as np
from contenders import CONTENDERS
from measure import measure
from workloads import SUITES, machine, print_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, help="default: all libraries")
    parser.add_argument("--every", type=int, default=1, help="take every nth grammar")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    parser.add_argument("--time-limit", type=float, default=10, help="seconds a grammar")
    parser.add_argument("--plot", type=Path, help="where to save a plot of the step times")
    arguments = parser.parse_args()

    suite = arguments.suite
    cases = list(SUITES[suite](arguments.corpus))[:: arguments.every]
    names = [name for name in arguments.only or CONTENDERS if suite in CONTENDERS[name][0].suites]
    rounds = {name: [] for name in names}
    # The libraries take turns, so that a change in the machine's speed falls on all of them.
    for _, name in product(range(arguments.rounds), names):
        print(f"Measuring {name} ...", file=sys.stderr)
        # What failed in the first round is not tried again, since some failures take long.
        tried = [case for case in cases if all(case.name in run.right for run in rounds[name])]
        rounds[name].append(measure(CONTENDERS[name], suite, tried, arguments.time_limit))

    last = {name: runs[-1] for name, runs in rounds.items()}
    common = [case.name for case in cases if all(case.name in run.right for run in last.values())]
    steps = {name: steps_of(run, common) for name, run in last.items()}
    print(f"{machine()}. Times are in microseconds, on the {len(common)} of {len(cases)} grammars")
    print(f"that all get right ({len(next(iter(steps.values()))):,} steps).")
    report(rounds, common)
    if "ours" in last:
        report_worst(last["ours"])
    if arguments.plot:
        plot(steps, suite, arguments.plot)


def steps_of(run, names):
    return np.array([step for name in names for step in run.right[name].steps])


def figures_of(run, names):
    steps, first_masks = steps_of(run, names), [run.right[name].first_mask for name in names]
    return (
        steps.mean(),
        *np.percentile(steps, [50, 99, 99.9]),
        *np.percentile(first_masks, [50, 99]),
    )


def report(rounds, common):
    figures = {
        name: np.median([figures_of(run, common) for run in runs], axis=0)
        for name, runs in rounds.items()
    }
    runs = {name: each[0] for name, each in rounds.items()}
    columns = ["step mean", "p50", "p99", "p99.9", "first mask p50", "p99"]
    print_table(
        ["library", "right", *columns],
        [[name, len(run.right), *figures[name]] for name, run in runs.items()],
    )
    if "ours" in runs and len(runs) > 1:
        print_table(
            ["as a multiple of ours", *columns],
            [
                [name, *(f"{ratio:.2f}" for ratio in row / figures["ours"])]
                for name, row in figures.items()
                if name != "ours"
            ],
        )
    setup = {n: np.median([run.setup_seconds for run in each]) for n, each in rounds.items()}
    print_table(
        ["library", "vocabulary, ms", "vocabulary, MB", "grammars, MB"],
        [[n, setup[n] * 1e3, r.setup_megabytes, r.megabytes] for n, r in runs.items()],
    )


def report_worst(run):
    timed = [(np.mean(t.steps), name, t) for name, t in run.right.items() if t.steps]
    print_table(
        ["our slowest grammars", "step mean", "first mask", "all its strings, ms"],
        [[name, mean, t.first_mask, t.seconds * 1e3] for mean, name, t in sorted(timed)[:-6:-1]],
    )


def plot(steps, suite, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    shares = np.geomspace(1, 1e-4, 300)
    for name, times in steps.items():
        width = 3 if name == "ours" else 1.5
        axes.loglog(np.quantile(times, 1 - shares), shares, label=name, linewidth=width)
    axes.set(xlabel="microseconds", ylabel="share of steps that take longer")
    axes.set_title(f"One mask and one advance: {suite}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
