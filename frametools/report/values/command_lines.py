"""Which words of a command line are secrets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from frametools.report.values.names import compiled, is_secret, looks_made_up

# After each program or subcommand, the short options that take a password. `-p` is a port to most others.
_SHORT_OPTIONS = {
    word: tuple(options.split())
    for options, words in {
        "-p": "login sshpass twine cqlsh mongo mongosh mongodump mongorestore mongoexport mongoimport",
        "-P": "sqlcmd bcp isql zip unzip ipmitool mosquitto_pub mosquitto_sub",
        "-a": "redis-cli valkey-cli redis-benchmark",
        "-w": "ldapsearch ldapadd ldapmodify ldapdelete ldappasswd ldapwhoami",
        "-k -K": "openssl",
        "-N -P": "ssh-keygen",
    }.items()
    for word in words.split()
}
# To these, a `-p` that stands alone means that the password is asked for.
_JOINED_ONLY = ("mysql", "mariadb", "7z", "rar", "unrar")
# These take a user and a password in one word, with this between them.
_USER_OPTIONS = {"-u": ":", "--user": ":", "--proxy-user": ":", "-U": "%"}


def secret_words(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The index of each word that ends in a secret, and where in the word that starts."""
    options: tuple[str, ...] = ()
    is_joined_only, has_logins = False, True
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        program = word.rpartition("/")[2].removesuffix(".exe")
        # To these three, `-u` is followed by a user and a group, or by a host and a path.
        has_logins = program == "curl" or (has_logins and program not in ("docker", "podman", "rsync"))
        if word.startswith("-"):
            if word[:2] in options and word[2:] and not compiled(r"-p[\d.:]+:\d+").fullmatch(word):  # Ports.
                options = ()  # The rest may be another command, as after `sshpass`.
                yield index, 3 if word[2] == "=" else 2
            elif word.startswith("-u") and _is_a_secret_argument("-u", word[2:], has_logins):
                yield index, word.index(":") + 1
        elif before in options and not is_joined_only:
            options = ()
            yield index, 0
        elif before.startswith("-") and _is_a_secret_argument(before, word, has_logins):
            yield index, 0
        elif before.startswith("-pass") and word.startswith("pass:"):
            yield index, len("pass:")
        elif not options and (program in _SHORT_OPTIONS or program.startswith(_JOINED_ONLY)):
            options, is_joined_only = _SHORT_OPTIONS.get(program, ("-p",)), program not in _SHORT_OPTIONS


def _is_a_secret_argument(option: str, word: str, has_logins: bool) -> bool:
    if option in _USER_OPTIONS:
        password = "" if "://" in word else word.partition(_USER_OPTIONS[option])[2]
        return looks_made_up(password) or (
            has_logins and bool(password) and not word.replace(":", "").isdigit()
        )
    is_a_flag = option.startswith("--no-") or option.endswith("-stdin") or "=" in option
    return bool(word) and not is_a_flag and is_secret(option, word)
