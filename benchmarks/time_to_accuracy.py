"""Times `--auto` and the Transformers Trainer from a file to a saved model, and plots test accuracy against that time.

    pip install matplotlib
    python -m benchmarks.time_to_accuracy --data=DATA [--plot=plot.png] [--develop]

Each run is a process of its own, with its models already downloaded. `--develop` scores on other training rows, and
leaves the test files unread. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import xltune
from benchmarks.measuring import MINILM, measure, print_table, xltune_command

# The Trainer's learning rate, and its epochs for each point of the curve.
_TRAINER = {"banking77": (3e-4, (5, 15)), "sst2": (1e-4, (2, 4))}
_BUDGETS = (10, 25, 55, 120)


class Point(NamedTuple):
    data: str
    program: str
    setting: str
    seconds: float
    accuracy: float


def points_of(name: str, folder: Path, budgets: list[int], epochs: list[int] | None, develop: bool) -> list[Point]:
    scored = pd.read_csv(folder / ("rest.csv" if develop else "test.csv"), dtype=str)
    scored = scored.sample(1500, random_state=0) if develop else scored

    def point(program: str, setting: str, command: list[str], out: Path) -> Point:
        seconds = measure(command).seconds
        found = Point(name, program, setting, seconds, (scored.label == xltune.load(out).predict(scored.text)).mean())
        print(found, file=sys.stderr, flush=True)
        return found

    rate, usual_epochs, points = *_TRAINER[name], []
    with tempfile.TemporaryDirectory() as scratch:
        for count in usual_epochs if epochs is None else epochs:
            out = Path(scratch, f"epochs-{count}")
            arguments = map(str, (MINILM, folder / "train.csv", out, rate, count))
            command = [sys.executable, "-m", "benchmarks.train_with_transformers", *arguments]
            points.append(point("Trainer, MiniLM", f"{count} epochs", command, out))
        for budget in budgets:
            out = Path(scratch, f"budget-{budget}")
            command = xltune_command(train_file=folder / "train.csv", output_dir=out, time_budget=budget)
            points.append(point("xltune --auto", f"--time_budget={budget}", command, out))
    return points


def plot(points: list[Point], path: Path) -> None:
    from matplotlib.figure import Figure

    sets, figure = pd.DataFrame(points).groupby("data"), Figure((9, 3.4), layout="constrained")
    for axes, (name, of_set) in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True):
        for program, curve in of_set.groupby("program"):
            axes.plot(curve.seconds, curve.accuracy, "o-", label=program)
        for row in of_set.itertuples():
            setting = row.setting.replace("--time_budget=", "budget ")
            axes.annotate(setting, (row.seconds, row.accuracy), (4, -11), textcoords="offset points", fontsize=8)
        axes.set(title=name, xlabel="Seconds from file to model", ylabel="Test accuracy")
        axes.margins(0.17)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    axes.legend(loc="center right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=_TRAINER, default=list(_TRAINER))
    parser.add_argument("--budgets", nargs="*", type=int, default=_BUDGETS)
    parser.add_argument("--epochs", nargs="*", type=int, help="the Trainer's")
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--plot", type=Path)
    options, points = parser.parse_args(), []
    for name in options.sets:
        points += points_of(name, options.data / "panel" / name, options.budgets, options.epochs, options.develop)
    rows = [[p.data, p.program, p.setting, f"{p.seconds:.0f}", f"{p.accuracy:.3f}"] for p in points]
    print_table(["Set", "Program", "Setting", "Seconds", "Accuracy"], rows)
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
