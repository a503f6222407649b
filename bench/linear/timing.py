"""CPU time, and runs with a timeout."""

import multiprocessing
import signal
import time

# A child that waits for a server uses no CPU time, and gets this multiple of it in wall time.
WALL_TIME_FACTOR = 2


def make_timed_run(call, extract):
    """`run(setting)`, which gives the seconds of `call(setting)` and what `extract` makes of it."""

    def run(setting):
        # Every library runs on this thread. The process's clock is coarse while a timer is set.
        start = time.thread_time()
        result = call(setting)
        return time.thread_time() - start, *extract(result)

    return run


def collect_with_timeout(timeout, results):
    """The items of a generator, and whether it ended with none taking over `timeout` seconds."""

    def send_results():
        signal.setitimer(signal.ITIMER_PROF, timeout)
        for result in results:
            sender.send(result)
            signal.setitimer(signal.ITIMER_PROF, timeout)
        sender.send("done")

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child, items = context.Process(target=send_results), []
    child.start()
    sender.close()
    try:
        while receiver.poll(WALL_TIME_FACTOR * timeout + 3):
            if (message := receiver.recv()) == "done":
                return items, True
            items.append(message)
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    return items, False
