import argparse
from pathlib import Path

from benchmarks import (
    bisecting,
    chart,
    cold,
    explain,
    extensions,
    fresh,
    reproducible,
    scale,
    stepping,
    warm,
    whole_image,
)
from benchmarks.common import Figure

CASES = {
    "scale": scale.large_matrix,
    "explain": explain.large_logs,
    "warm": warm.rebuilds,
    "fresh": fresh.releases,
    "cold-image": whole_image.cold_cuda,
    "jobs": whole_image.four_targets,
    "default-ops": cold.default_ops,
    "training-set": cold.training_set,
    "torch-scatter": extensions.torch_scatter,
    "local-project": extensions.local_project,
    "causal-conv1d": extensions.causal_conv1d,
    "flash-attn": extensions.flash_attn,
    "fresh-extension": fresh.releases_with_an_extension,
    "bisect": bisecting.one_among_twenty,
    "reproducible": reproducible.same_wheel,
    "stepping": stepping.cpu_adam,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks", description="Run on an otherwise idle machine.")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--chart", type=Path, help="write the cold compile times here, as SVG")
    options, values = parser.parse_args(), {}
    if options.chart and {"default-ops", "training-set"}.isdisjoint(options.only):
        parser.error("--chart needs the case default-ops or training-set")
    for case in options.only:
        for figure in CASES[case]():
            values[figure.name] = figure.value
            print(figure, flush=True)
    documented, bump = values.get("Default ops: documented"), values.get("Bump to 0.20.3: compile step")
    if documented and bump:
        print(Figure("Bump to 0.20.3: documented / compile step", documented / bump, "x", 10))
    if options.chart:
        options.chart.write_text(chart.cold_compile_svg(values))


main()
