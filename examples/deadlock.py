"""Two transfers take the same two locks in opposite orders. The report shows who holds what."""

import sys
import threading
import time

import frametools

checking, savings = threading.Lock(), threading.Lock()
both_started = threading.Barrier(3)


def save(amount):
    with checking:
        both_started.wait()
        with savings:
            print("saved", amount)


def withdraw(amount):
    with savings:
        both_started.wait()
        with checking:
            print("withdrew", amount)


threading.Thread(target=save, args=[100], name="saver", daemon=True).start()
threading.Thread(target=withdraw, args=[40], name="spender", daemon=True).start()
both_started.wait()
time.sleep(0.3)
frametools.dump(sys.stdout)
