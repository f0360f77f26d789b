"""Judge many models in worker processes, so that a hang or a leak costs one model at most."""

import multiprocessing
import queue
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.generated.cases import case

FAILURES = ("missed", "crashed")
MAX_REFUSED = 0.05  # as a share of the models
MODELS_PER_PROCESS = 50  # JAX keeps every program that it has compiled
PATIENCE = 180  # seconds, where a model takes a few


def _judge(number):
    from tests.generated.judging import judge  # only the workers need JAX

    return judge(number)


def _new_worker():
    return multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=MODELS_PER_PROCESS)


def results(numbers, workers=1, patience=PATIENCE, judge=_judge):
    """The result for each model, as soon as it is known."""
    idle = queue.SimpleQueue()
    for _ in range(workers):
        idle.put(_new_worker())

    def watched(number):
        worker = idle.get()
        try:
            return worker.apply_async(judge, [number]).get(patience)
        except multiprocessing.TimeoutError:
            worker.terminate()
            worker = _new_worker()
            reason = f"The process hung or died: it gave no answer in {patience} seconds."
            return {"number": number, "verdict": "crashed", "reasons": [reason]}
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([threads.submit(watched, number) for number in numbers]):
            yield future.result()
    finally:
        threads.shutdown(cancel_futures=True)
        for _ in range(workers):
            idle.get().terminate()


def headline(result):
    return "\n  ".join([f"Model {result['number']} {result['verdict']}", *result["reasons"]])


def complaints(found):
    """What keeps these results from passing, with a program for each failure; empty if nothing."""
    failed = [result for result in found if result["verdict"] in FAILURES]
    refused = [result for result in found if result["verdict"] == "refused"]
    if len(refused) > MAX_REFUSED * len(found):
        failed += refused
    return "\n\n".join(f"{headline(result)}\n{case(result['number'])}" for result in failed)
