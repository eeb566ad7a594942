"""Times one library on a list of cases, in a process of its own."""

import importlib
import multiprocessing
import os
import time
import warnings
from dataclasses import dataclass, field

from workloads import EOS, encoding, move_to_last_core, resident_megabytes, token_bytes


@dataclass
class Timing:
    """Times are in microseconds."""

    first_mask: float
    steps: list[float]
    seconds: float


@dataclass
class Run:
    setup_seconds: float = 0.0
    setup_megabytes: float = 0.0
    megabytes: float = 0.0  # the most that the grammars added
    right: dict[str, Timing] = field(default_factory=dict)


def measure(entry, suite, cases, time_limit, clock=time.perf_counter_ns):
    """`entry` is a contender's class and its options.

    A case that takes too long, or crashes, counts as wrong; a new process takes the rest.
    """
    run = Run()
    context = multiprocessing.get_context("spawn")
    cases = list(cases)
    while cases:
        results, sender = context.Pipe(duplex=False)
        work = (entry, suite, cases, clock, sender)
        process = context.Process(target=_work, args=work, daemon=True)
        process.start()
        sender.close()
        run.setup_seconds, run.setup_megabytes = results.recv()
        try:
            while cases:
                case = cases.pop(0)
                if not results.poll(time_limit):
                    break
                timing, megabytes = results.recv()
                run.megabytes = max(run.megabytes, megabytes)
                if timing:
                    run.right[case.name] = timing
        except EOFError:
            pass
        process.kill()
    return run


def _work(entry, suite, cases, clock, results):
    os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    kind, options = entry
    library, tokens = importlib.import_module(kind.module), token_bytes()
    # A full garbage collection takes as long as it would in a host's process.
    for module in (*kind.lazy_modules, "torch", "transformers.generation.utils"):
        importlib.import_module(module)
    encode = encoding().encode_ordinary

    before, began = resident_megabytes(), time.perf_counter()
    contender = kind(library, tokens, **options)
    results.send((time.perf_counter() - began, resident_megabytes() - before))

    before = resident_megabytes()
    for case in cases:
        accept, reject = (list(map(encode, texts)) for texts in (case.accept, case.reject))
        move_to_last_core()
        try:
            timing = _time_case(contender, suite, case.source, accept, reject, clock)
        except Exception:  # each library refuses a grammar in its own way
            timing = None
        results.send((timing, resident_megabytes() - before))


def _time_case(contender, suite, source, accept, reject, clock):
    began = clock()
    start = contender.compile(suite, source)
    fill, advance = start()
    fill()
    first_mask = clock() - began

    steps = []
    for tokens in accept:
        fill, advance = start()
        for token in tokens:
            before = clock()
            fill()
            advance(token)
            steps.append((clock() - before) / 1e3)
            if not contender.allows(token):
                return None
        fill()
        if not contender.allows(EOS):
            return None

    for tokens in reject:
        fill, advance = start()
        fill()
        for token in tokens:
            if not contender.allows(token):
                break
            advance(token)
            fill()
        else:
            if contender.allows(EOS):
                return None
    return Timing(first_mask / 1e3, steps, (clock() - began) / 1e9)
