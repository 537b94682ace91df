"""Keeps new benchmark results in docs/results, and renews the chart and the figures from there.

    python tools/figures.py gpu.json cpu.json sweep.json ...

The files come from `opsmith bench --json` and tools/measure.py, and are told apart by what they
hold. Files of one kind are joined, case by case with the later winning, and replace the kept one.
A page marks a place with `<!-- figures: NAME -->` and `<!-- end -->`; SECTIONS has the names.
"""

import json
import re
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path

from opsmith.bench import chart, record
from opsmith.bench.cases import listed_cases
from opsmith.bench.record import PASSING_RATIO, SMALL_CALL_US, ratio
from opsmith.bench.report import figure

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs/results"
PLACE = re.compile(r"(?<=<!-- figures: )([\w-]+) -->\n.*?(?=<!-- end -->)", re.DOTALL)
ARRAYS, TENSORS = "opsmith[numpy]", "opsmith[torch]"
TITLES = {
    "python": "Python",
    "numpy": "NumPy",
    "numba": "Numba",
    "torch": "PyTorch",
    "triton": "Triton",
    "jax": "JAX",
    "cupy": "CuPy",
    "flashinfer": "FlashInfer",
}
GROUPS = {
    "all": "All",
    "map": "Maps",
    "copy": "Copies",
    "scan": "Scans",
    "gather": "Gathers",
    "scatter": "Scatters",
    "top_k": "`top_k`",
    "small": "Small calls",
}


def kind_of(run, case):
    device = "cpu" if run.device == "cpu" else "gpu"
    if run.sweep_seed is not None:
        return f"{device}-sweep"
    if run.torch_huge_pages:
        return "huge-pages"
    if "--threads" in run.command:
        return f"threads-{run.threads}"
    if "flaggems" in run.peers and "compile" not in run.peers:
        return "flaggems"
    if device == "gpu" and run.peers == ["eager"] and not case.name.startswith("train/"):
        return "gpu-eager"
    return f"{device}-train" if case.name.startswith("train/") else device


def joined(paths):
    """By kind, what the files hold."""
    runs, others = {}, {}
    for path in paths:
        if "name" in (content := json.loads(path.read_bytes())):
            others[content["name"]] = content
            continue
        run = record.load(path)
        for case in run.cases:
            if case.faults or not case.times_us:
                sys.exit(f"{path}: {case.name} is wrong or was not timed")
            kind = kind_of(run, case)
            known = runs.setdefault(kind, replace(run, cases=[]))
            if known.sweep_seed != run.sweep_seed:
                sys.exit(f"{path}: a page has room for one sweep per device")
            known.peers = list(dict.fromkeys(known.peers + run.peers))
            known.cases = list({own.name: own for own in [*known.cases, case]}.values())
    listed = [case.name for case in listed_cases("cpu") if not case.name.startswith("train/")]
    for kind in runs.keys() & {"gpu", "cpu"}:
        cases = {case.name: case for case in runs[kind].cases}
        if missing := [name for name in listed if name not in cases]:
            sys.exit(f"the {kind} results lack {', '.join(missing)}; add a file that has them")
        runs[kind].cases = [cases[name] for name in listed]
    return {kind: impersonal(run) for kind, run in runs.items()} | others


def impersonal(run):
    """Without the parts that may name a folder of the machine."""
    run.command = re.sub(r" --(json|plot|shard)([ =]('[^']*'|(?!--)\S+))?", "", run.command)
    for case in run.cases:
        case.peer_errors = {who: text.partition(":")[0] for who, text in case.peer_errors.items()}
    return {"format": record.FORMAT, **asdict(run)}


def compact(content):
    """A line per case, and seven digits per time."""
    rounded = json.loads(json.dumps(content), parse_float=lambda text: float(f"{float(text):.7g}"))
    return json.dumps(rounded, separators=(",", ":")).replace('{"name"', '\n{"name"').strip() + "\n"


def kept(kind):
    return record.load(RESULTS / f"{kind}.json")


def measured(kind):
    return json.loads((RESULTS / f"{kind}.json").read_text())


def table(heading, rows, rule=None):
    rule = rule or ["---", *["--:"] * (len(heading) - 1)]
    first, *rest = ("| " + " | ".join(row) + " |" for row in (heading, *rows))
    return "\n".join([first, "|" + "|".join(rule) + "|", *rest])


def mean(run, group, rival, *kinds):
    return " / ".join(figure(run.means(kind)[group][rival]) for kind in kinds or run.ours)


def time_of(case, name):
    return figure(case.times_us[name].median)


def gain(case, peers, *kinds):
    return " / ".join(figure(ratio(case, kind, peers)) for kind in kinds)


def best_peer(run, case):
    name = case.fastest(run.peers)
    return f"{TITLES.get(name, name)} {time_of(case, name)}"


def setting(run):
    """The machine, the versions and the command."""
    used = {"python", "torch", *run.peers, "numba" if run.device == "cpu" else "triton"}
    versions = {name.partition("-")[0]: number for name, number in run.versions.items()}
    software = ", ".join(f"{TITLES[n]} {versions[n]}" for n in TITLES if n in used & set(versions))
    return (
        f"{run.machine}, copying {run.copy_gb_per_s:,.0f} GB/s.\n{software}.\n\n"
        f"```sh\n{run.command}\n```"
    )


def headline():
    gpu, cpu = kept("gpu"), kept("cpu")
    contestants = {
        gpu.machine: (gpu, TENSORS),
        f"{cpu.machine}, NumPy arrays": (cpu, ARRAYS),
        f"{cpu.machine}, PyTorch tensors": (cpu, TENSORS),
    }
    rows = [
        [title, mean(run, "all", "eager", kind), mean(run, "all", "best", kind)]
        for title, (run, kind) in contestants.items()
    ]
    verdicts = [kept(f"{device}-sweep").verdict() for device in ("gpu", "cpu")]
    gpu_share, cpu_share = (f"{1 - passed / raced:.0%}" for passed, raced, _ in verdicts)
    gpu_worst, cpu_worst = (figure(min(judged)) for *_, judged in verdicts)
    heading = f"Geometric mean of {len(gpu.cases)} cases", "x PyTorch eager", "x the best peer"
    return (
        f"{table(heading, rows)}\n\n"
        f"Of random calls, {gpu_share} on the GPU and {cpu_share} on the CPU run below "
        f"{PASSING_RATIO}x the speed of PyTorch or\nNumPy, at worst {gpu_worst}x and {cpu_worst}x. "
        f"A CPU call that takes at most {SMALL_CALL_US} µs is not counted as slow."
    )


def summary():
    runs = kept("gpu"), kept("cpu")
    rows = [
        [title, *(mean(run, group, rival) for run in runs for rival in ("eager", "best"))]
        for group, title in GROUPS.items()
    ]
    return table(["Cases", "GPU, x eager", "GPU, x best", "CPU, x eager", "CPU, x best"], rows)


def gpu_cases():
    run = kept("gpu")
    rows = [
        [
            *(case.name, time_of(case, TENSORS), time_of(case, "eager"), best_peer(run, case)),
            *(gain(case, ["eager"], TENSORS), gain(case, run.peers, TENSORS)),
        ]
        for case in run.cases
    ]
    heading = "Case", "opsmith", "Eager", "Best peer", "x eager", "x best"
    return f"{setting(run)}\n\n{table(heading, rows)}"


def cpu_cases():
    run = kept("cpu")
    rows = [
        [
            *(case.name, *(time_of(case, name) for name in (ARRAYS, TENSORS, "eager"))),
            *(best_peer(run, case), gain(case, run.peers, ARRAYS, TENSORS)),
        ]
        for case in run.cases
    ]
    heading = "Case", "Arrays", "Tensors", "Eager", "Best peer", "x best"
    return (
        f"{setting(run)}\n\n{table(heading, rows)}\n\n"
        f"Without the small calls, opsmith is {mean(run, 'large', 'best')} times faster than the "
        "best peer."
    )


def other_triton():
    run, usual = kept("gpu-eager"), {case.name: case for case in kept("gpu").cases}
    rows = [
        [case.name, time_of(usual[case.name], TENSORS), time_of(case, TENSORS)]
        for case in run.cases
        if case.times_us[TENSORS].median > 1.05 * usual[case.name].times_us[TENSORS].median
    ]
    versions = [f"Triton {own.versions['triton']}" for own in (kept("gpu"), run)]
    return (
        f"With {versions[1]}, the mean gain over eager is {mean(run, 'all', 'eager')}. These cases "
        f"took over 5% longer:\n\n{table(['Case', *versions], rows)}\n\n```sh\n{run.command}\n```"
    )


def flaggems():
    run = kept("flaggems")
    ratios = [found for case in run.cases if (found := ratio(case, TENSORS, ["flaggems"]))]
    alone = replace(run, peers=["flaggems"])
    return (
        f"FlagGems {run.versions['flag_gems']} ran apart, on {len(ratios)} of the cases. opsmith "
        f"was {mean(alone, 'all', 'best')} times faster in the mean,\n"
        f"and {figure(min(ratios))} times at the least."
    )


def huge_pages():
    before, after = (mean(kept(kind), "large", "eager", TENSORS) for kind in ("cpu", "huge-pages"))
    return (
        f"With PyTorch's huge pages on, the gain over eager on large tensors goes from {before}x "
        f"to {after}x:\n\n```sh\nTHP_MEM_ALLOC_ENABLE=1 {kept('huge-pages').command}\n```"
    )


def threads():
    runs = sorted(map(record.load, RESULTS.glob("threads-*.json")), key=lambda run: run.threads)
    if not runs:
        raise FileNotFoundError
    rows = [
        [cases[0].name, *(f"{time_of(c, TENSORS)} ({gain(c, ['eager'], TENSORS)}x)" for c in cases)]
        for cases in zip(*(run.cases for run in runs), strict=True)
    ]
    heading = ["Case", *(str(run.threads) for run in runs)]
    return f"{setting(runs[-1])}\n\n{table(heading, rows)}"


def sweeps():
    def column(run):
        passed, raced, judged = run.verdict()
        return [
            f"`{shlex.join(shlex.split(run.command)[2:])}`",
            " and ".join(TITLES.get(peer, peer) for peer in run.peers),
            f"{passed} of {raced} draws, {passed / raced:.1%}",
            str(sum(score < 0.7 for score in judged)),
            f"{figure(min(judged))}x",
        ]

    titles = (
        "Options of `opsmith bench`",
        "Peers",
        f"At least {PASSING_RATIO}x",
        "Under 0.7x",
        "Worst",
    )
    rows = zip(titles, column(kept("gpu-sweep")), column(kept("cpu-sweep")), strict=True)
    return table(["", "GPU", "CPU"], rows, ["---"] * 3)


def training():
    def cells(case):
        gains = (gain(case, [peer], TENSORS) for peer in ("eager", "deterministic"))
        return [time_of(case, TENSORS), *gains] if case else ["-"] * 3

    on_gpu = {case.name: case for case in kept("gpu-train").cases}
    rows = [
        [case.name.removeprefix("train/"), *cells(on_gpu.get(case.name)), *cells(case)]
        for case in kept("cpu-train").cases
    ]
    gains = "x default", "x deterministic"
    return table(["Case", "GPU", *gains, "CPU", *gains], rows)


def sizes():
    content = measured("sizes")
    rows = [
        [
            name,
            *(f"{seconds / row['seconds'][0]:.1f}" for seconds in row["seconds"][1:]),
            f"{row['bytes'][-1] / row['bytes'][0]:.1f}",
        ]
        for name, row in content["rows"].items()
    ]
    factors = content["factors"][1:]
    return table(["Case", *(f"Time at {n}x" for n in factors), f"Memory at {factors[-1]}x"], rows)


def start_up():
    def column(content):
        def span(key, scale, unit):
            values = [row[key] * scale for row in content["rows"].values() if row[key] is not None]
            return f"{figure(min(values))} to {figure(max(values))} {unit}"

        spans = span("cold", 1, "s"), span("warm", 1e3, "ms"), span("planning", 1e3, "ms")
        return [f"{figure(content['import'] * 1e3)} ms", *spans]

    steps = "First call, empty cache", "First call, warm cache", "Planning a new shape"
    columns = [column(measured("cpu-start-up"))]
    has_gpu = (RESULTS / "gpu-start-up.json").exists()
    columns.append(column(measured("gpu-start-up")) if has_gpu else ["not measured"] * 4)
    rows = zip(["`import opsmith`, after NumPy", *steps], *columns, strict=True)
    return table(["Step", "CPU", "GPU"], rows, ["---"] * 3)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (
        *(headline, summary, gpu_cases, other_triton, flaggems, cpu_cases, huge_pages),
        *(sizes, threads, sweeps, training, start_up),
    )
}


def renewed(text):
    def place(found):
        try:
            return f"{found[1]} -->\n\n{SECTIONS[found[1]]()}\n\n"
        except FileNotFoundError:
            print(f"LEFT AS IT IS, for want of results: {found[1]}")
            return found[0]

    return PLACE.sub(place, text)


def main(paths):
    new = joined(paths)
    for kind, content in new.items():
        (RESULTS / f"{kind}.json").write_text(compact(content))
    for path in sorted(RESULTS.glob("*.json")):
        print("new:    " if path.stem in new else "EARLIER:", path.name)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        page.write_text(renewed(page.read_text()))
    (ROOT / "docs/speedups.png").write_bytes(chart.render([kept("gpu"), kept("cpu")], "png"))


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
    else:
        main([Path(name) for name in sys.argv[1:]])
