"""Matching, counting, parsing and enciphering of strings and bytes."""

# Python 3.9's zip has no `strict`.
# ruff: noqa: B905

import random
import string
from collections import Counter, namedtuple

MASK = (1 << 64) - 1
MODULUS = (1 << 61) - 1
BASE = 911_382_323
STOP_WORDS = {"a", "an", "and", "of", "the"}

Request = namedtuple("Request", "path status size")


def words(count):
    r = random.Random(0)
    rare = ["".join(r.choices(string.ascii_lowercase, k=r.randint(2, 9))) for _ in range(2000)]
    known = sorted(STOP_WORDS) + rare
    return r.choices(known, [1 / (rank + 1) for rank in range(len(known))], k=count)


def prefix_table(pattern):
    table = [0] * len(pattern)
    k = 0
    for i in range(1, len(pattern)):
        while k > 0 and pattern[i] != pattern[k]:
            k = table[k - 1]
        if pattern[i] == pattern[k]:
            k += 1
        table[i] = k
    return table


def kmp_search(text, pattern):
    table = prefix_table(pattern)
    matches = []
    k = 0
    for i, char in enumerate(text):
        while k > 0 and char != pattern[k]:
            k = table[k - 1]
        if char == pattern[k]:
            k += 1
        if k == len(pattern):
            matches.append(i - k + 1)
            k = table[k - 1]
    return matches


def case_knuth_morris_pratt():
    return kmp_search, ("".join(random.Random(0).choices("ab", k=400_000)), "abaababaab")


def rabin_karp(text, pattern):
    n, m = len(text), len(pattern)
    power = pow(BASE, m - 1, MODULUS)
    wanted = window = 0
    for i in range(m):
        wanted = (wanted * BASE + ord(pattern[i])) % MODULUS
        window = (window * BASE + ord(text[i])) % MODULUS
    matches = []
    for i in range(n - m + 1):
        if window == wanted and text[i : i + m] == pattern:
            matches.append(i)
        if i + m < n:
            window = ((window - ord(text[i]) * power) * BASE + ord(text[i + m])) % MODULUS
    return matches


def case_rabin_karp():
    """Its modular products outgrow 64 bits."""
    return rabin_karp, ("".join(random.Random(0).choices("ACGT", k=140_000)), "GATTACA")


def count_words(lines):
    counts = Counter()
    for line in lines:
        for word in line.split():
            word = word.strip(".,!?").lower()
            if word and word not in STOP_WORDS:
                counts[word] += 1
    return counts.most_common(20)


def case_word_counts():
    found = words(180_000)
    return count_words, ([" ".join(found[n : n + 12]).capitalize() + "." for n in range(0, len(found), 12)],)


def fnv1a(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ byte) * 0x100000001B3) & MASK
    return h


def rc4(key, data):
    state = list(range(256))
    j = 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    out = bytearray()
    i = j = 0
    for byte in data:
        i = (i + 1) % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        out.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(out)


def seal(key, message):
    secret = rc4(key, message)
    return fnv1a(message), secret, fnv1a(secret)


def case_cipher_and_hash():
    """The hash's products outgrow 64 bits before the mask."""
    return seal, (b"an example", random.Random(0).randbytes(120_000))


def without_comments(lines):
    for line in lines:
        line = line.strip()
        if line and not line.startswith("#"):
            yield line


def parsed(lines):
    for line in lines:
        path, status, size = line.split(" ")
        yield Request(path, int(status), int(size))


def batches(items, size):
    batch = []
    for item in items:
        batch.append(item)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def traffic(lines):
    served = (request for request in parsed(without_comments(lines)) if request.status < 400)
    return [sum(request.size for request in batch) for batch in batches(served, 50)]


def case_generator_pipeline():
    r = random.Random(0)
    lines = [f"/{word} {r.choice([200, 200, 304, 404])} {r.randrange(9000)}\n" for word in words(45_000)]
    lines[::40] = ["# rotated\n"] * len(lines[::40])
    return traffic, (lines,)


class Transaction:
    def __init__(self, balances, account):
        self.balances = balances
        self.account = account

    def __enter__(self):
        self.saved = self.balances[self.account]
        return self

    def __exit__(self, kind, error, traceback):
        if kind is not None:
            self.balances[self.account] = self.saved
        return False


def post_entries(balances, entries):
    rejected = unknown = 0
    for account, amount in entries:
        try:
            with Transaction(balances, account):
                balances[account] += int(amount)
                if balances[account] < 0:
                    raise ValueError("overdrawn")
        except ValueError:
            rejected += 1
        except KeyError:
            unknown += 1
    return rejected, unknown


def case_try_and_with():
    r = random.Random(0)
    amounts = [*map(str, range(-50, 50)), "n/a"]
    entries = zip(r.choices(range(505), k=60_000), r.choices(amounts, k=60_000))
    return post_entries, (dict.fromkeys(range(500), 300), list(entries))
