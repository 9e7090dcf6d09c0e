"""Teaches frametools a type of your own: a vocabulary that guards only its version, however big it is."""

import frametools
from frametools.trackers import AttrSource, GuardKind, VariableTracker


class Vocabulary:
    def __init__(self, words):
        self.words, self.version = list(words), 0

    def add(self, word):
        self.words.append(word)
        self.version += 1


class VocabularyTracker(VariableTracker):
    _cpython_type = Vocabulary

    def children(self, tx, limit):
        return [tx.build(self.value.version, AttrSource(self.source, "version"))], False

    def sq_length(self, tx):
        tx.guards.add(self.make_guard(GuardKind.IDENTITY))
        tx.guard(AttrSource(self.source, "version"), GuardKind.VALUE, self.value.version)
        return tx.build(len(self.value.words))


def main():
    vocabulary = Vocabulary(map(str, range(100_000)))
    tracked = frametools.track()
    print("length:", tracked.variables["vocabulary"].sq_length(tracked.tx).as_python_constant())
    print(tracked.guards)
    vocabulary.add("new")
    print(*tracked.changes())


main()
