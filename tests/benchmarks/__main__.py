"""Run benchmarks and print one table: python -m tests.benchmarks [--quick] [NAME ...]"""

import argparse
import pkgutil
import platform
from importlib import import_module
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from msvd.kernels.parallel import available_cores

NAMES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "harness", "peers") and not module.name.startswith("test_")
]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    print(f"{available_cores()} cores ({get_host_cpu_name()}), Python {platform.python_version()}")
    print("\n| Path | Measured | Target |\n|---|---|---|")
    for name in arguments.names or NAMES:
        for row in import_module(f"tests.benchmarks.{name}").run(arguments.quick):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
