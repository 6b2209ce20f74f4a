"""Times every verb and model, each in a fresh process, and prints a table and the targets missed.

Install the peers with pip install -e ".[test,peers]", and let nothing else run.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.cases import CASES
from benchmarks.measuring import measure
from benchmarks.table import HEADING, misses, row


def import_seconds(module):
    """The best of several fresh interpreters, with compiled files, less one that does nothing."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def once(code):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        return time.perf_counter() - start

    loaded, bare = (min(once(code) for _ in range(8)) for code in (f"import {module}", "pass"))
    return loaded - bare


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument(
        "--sizes", type=float, nargs="+", default=[0, 1, 10], help="0 is tiny, and 1 the usual size"
    )
    parser.add_argument("--seed", type=int, help="of the shapes; by default a new one")
    parser.add_argument("--device", default="cpu", help="for the networks and their peers")
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    if options.words and not names and options.words != ["import"]:
        parser.error(f"no case matches; the cases are: {'; '.join(CASES)}")
    seed = random.randrange(10_000) if options.seed is None else options.seed
    os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))  # or gridpp takes one core
    os.environ |= {"TQDM_DISABLE": "1", "MPLBACKEND": "agg"}

    if not options.words or "import" in options.words:
        ours, theirs = import_seconds("xdownscale"), import_seconds("xarray")
        print(f"import xdownscale: {ours:.2f} s, {ours / theirs:.2f} times import xarray\n")
    print(f"Seed {seed}, device {options.device}\n\n{HEADING}")
    missed = []
    for name in names:
        results = []
        for size in options.sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(measure, name, size, seed, options.device).result())
        print(row(name, results), flush=True)
        missed += misses(name, results)
    print("", *missed, sep="\n")


if __name__ == "__main__":
    main()
