import argparse

from benchmarks import cold, scale, stepping, warm
from benchmarks.common import Figure

CASES = {
    "scale": scale.large_matrix,
    "warm": warm.rebuilds,
    "default-ops": cold.default_ops,
    "training-set": cold.training_set,
    "stepping": stepping.cpu_adam,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks", description="Run on an otherwise idle machine.")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    values = {}
    for case in parser.parse_args().only:
        for figure in CASES[case]():
            values[figure.name] = figure.value
            print(figure, flush=True)
    documented, bump = values.get("Default ops: documented"), values.get("Bump to 0.20.3: compile step")
    if documented and bump:
        print(Figure("Bump to 0.20.3: documented / compile step", documented / bump, "x", 10))


main()
