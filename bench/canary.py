"""Simulates canaries, and measures how often the verdict fails a good or a bad release."""

import sys

from bench.common import ROOT, setting

# The failure rates of the old and of the new replicas.
EQUAL = [(0.01, 0.01), (0.05, 0.05), (0.2, 0.2), (0.5, 0.5)]
WORSE = [(0, 1), (0, 0.5), (0, 0.2), (0, 0.1), (0, 0.05), (0.01, 0.1), (0.2, 0.5), (0.2, 1)]
SETTINGS = [{}, {"requests": 10}, {"weight": 50}, {"requests": 200}]


def main():
    sys.path.insert(0, str(ROOT / "tests"))
    from support.canaries import measure

    runs = setting("CANARIES", 2000)
    print(f"Of {runs} canaries, those that fail; in brackets, after how many new requests.\n")
    titles = [", ".join(f"`{k}: {v}`" for k, v in it.items()) or "Defaults" for it in SETTINGS]
    print(f"| Old fail | New fail | {' | '.join(titles)} |\n|{'---|' * (len(titles) + 2)}")
    for rates in EQUAL + WORSE:
        results = (measure(written, rates, runs) for written in SETTINGS)
        cells = [f"{it:.1%}" + (f" ({at:.0f})" if rates in WORSE else "") for it, at in results]
        print(f"| {rates[0]:.0%} | {rates[1]:.0%} | {' | '.join(cells)} |", flush=True)
