"""Two transfers take the same two locks in opposite orders, and 30 requests pile up behind them.

It reports on itself. With `--hang` it stays stuck instead, for `frametools dump PID` to look at.
"""

import os
import sys
import threading
import time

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


def balance(customer):
    with checking:
        print("answered", customer)


def main():
    threading.Thread(target=save, args=[100], name="saver", daemon=True).start()
    threading.Thread(target=withdraw, args=[40], name="spender", daemon=True).start()
    both_started.wait()
    for customer in range(30):
        threading.Thread(target=balance, args=[customer], name=f"request-{customer}", daemon=True).start()
    if "--hang" in sys.argv:
        print("stuck as process", os.getpid(), flush=True)
        time.sleep(600)
    else:
        import frametools

        time.sleep(0.3)
        frametools.dump(sys.stdout)


main()
