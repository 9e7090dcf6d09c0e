"""Programs whose time goes to big integers or to calls of C. A compiler can only avoid slowing them."""

import json
import random
import re

from .text import words

ADDRESS = re.compile(r"(\w+)@(\w+)\.example")


def arctan_of_inverse(x, one):
    total = term = one // x
    n, sign = 1, 1
    while term:
        term //= x * x
        n += 2
        sign = -sign
        total += sign * (term // n)
    return total


def pi_digits(count):
    one = 10 ** (count + 10)
    pi = 4 * (4 * arctan_of_inverse(5, one) - arctan_of_inverse(239, one))
    return pi // 10**10


def case_pi_digits():
    return pi_digits, (8000,)


def redact(lines):
    out = []
    for line in lines:
        record = json.loads(line)
        record["domains"] = [domain for _, domain in ADDRESS.findall(record["text"])]
        record["text"] = ADDRESS.sub("<address>", record["text"])
        out.append(json.dumps(record, sort_keys=True))
    return out


def case_regex_and_json():
    found = words(30_000)
    texts = ["{} {} {} {}@{}.example {} {} {} {} {}".format(*found[n : n + 10]) for n in range(0, 30_000, 10)]
    return redact, ([json.dumps({"id": n, "text": text}) for n, text in enumerate(texts)],)


def sort_words(documents):
    out = []
    for document in documents:
        out.append(",".join(sorted(document.split(), key=str.lower)))
    return out


def case_sorted_and_join():
    r, found = random.Random(0), words(5000)
    return sort_words, ([" ".join(r.choices(found, k=500)) for _ in range(350)],)
