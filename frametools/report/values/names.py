"""What a name says about the value that is stored under it."""

from __future__ import annotations

import enum
import functools
import re


class Secrecy(enum.IntEnum):
    NONE = 0
    POSSIBLE = 1  # As for `session`: only a string that looks made up is a secret.
    CERTAIN = 2


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Compiling a pattern takes longer than many a report, so each is compiled when it is first needed.
compiled = functools.cache(re.compile)

_LONGEST_NAME = 200
_WORD_BREAK = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[^A-Za-z0-9]+"
_SHORTEST_JUMBLE = 12  # Of letters alone.
_NUMBERED_TERMS = word_set("base bfloat col column complex cp float int item latin python sha uint v")

_SECRET_WORDS = word_set(
    "auth bearer cred creds csrf dockerconfigjson jwt otp passcode passw pincode psk pswd pwd pword totp xsrf"
)
_POSSIBLE_WORDS = word_set("hmac oauth pat pepper pin salt session sid symfony webhook")
# These count wherever they stand, as in PGPASSWORD, and with or without a break between their words.
_SECRET_PARTS = word_set(
    """accesskey apikey authorisation authorization connectsid cookie credential passphrase passwd password
    privatekey secret seedphrase sessid sessionid"""
)
_LOOKALIKES = tuple(
    word_set(
        """bypass compass cookiecutter donkey encompass hockey jockey monkey oldpwd overpass passwordless
        secretar surpass trespass turkey turnkey underpass whiskey"""
    )
)
# One of the first before one of the second makes a secret, as in `authkey` and DB_PASS.
_OWNERS = word_set(
    """access account admin aes api app auth aws basic bearer client consumer crypto db decrypt decryption
    deploy enc encrypt encryption fernet ftp hmac http jwt key ldap licence license mail master mysql pg priv
    private proxy redis refresh require root rsa secure security service session shared sign signing smtp sql
    ssh ssl store subscription tls user vault webhook wifi write"""
)
_OWNED = ("key", "keys", "pass", "pw", "pwd", "auth", "tokens")
# For each of these words, those before it that give it another sense.
_KEYS = word_set(
    """arrow attr attribute blob body bucket by cache cached child col column compare composite config context
    count ctx cur current data date db dedup dedupe dict doc dst edge end enter entry env error esc event
    field file filter first foreign function group hash hot id idempotency image index input item join json
    label last left list lock lookup loss map match max merge message meta metadata metric min model name
    natural next node obj object option order output param parent partition path prev price primary property
    pub public query queue range record redis registry result right routing row s3 schema search section
    sequence setting settings shard shortcut sort sorting source src start state status storage store table
    tag target task text time timestamp translation type unique user value version video weight"""
)
_OTHER_SENSES = {
    "key": _KEYS,
    "keys": _KEYS | word_set("app client http proxy root service session shared"),
    "pass": word_set(
        """all back backward band by compiler did each final first forward full high last low multi
        must n next num one per prev render second should single tests third this to two will"""
    ),
    "token": word_set(
        """audio blank bos cancel cancellation cls delimiter eod eof eol eos eot image mask newline pad
        padding per sep separator sos special stop unk unknown video"""
    ),
    "tokens": word_set("user"),
}
# A parser has such tokens and a renderer such passes, but so has a client that signs in.
_EITHER_SENSE = word_set("boarding cur current end first last next optimization page prev shadow start to")
# A name that ends like this is about a secret, and doesn't hold one.
_ABOUT_A_SECRET = word_set(
    """algorithm at backend budget class cls count counts description dir domain embedding embeddings enabled
    endpoint error expiration expires expiry field fields file filename format freq help hint host ids idx
    index kind label len length lifetime limit logits logprobs mask message method mode model msg name names
    number offset path pattern policy port pos position prefix probs prompt provider rate regex region
    required scheme scope scopes server size sock source state strategy timeout title ttl type types usage
    user username version"""
)
_PERHAPS_ABOUT_A_SECRET = word_set("env id uri url var")


def secrecy(name: str | None) -> Secrecy:
    return Secrecy.NONE if name is None else _secrecy(name[:_LONGEST_NAME])


def looks_secret(name: str | None) -> bool:
    return secrecy(name) is Secrecy.CERTAIN


def is_secret(name: str | None, text: str) -> bool:
    """Whether a string is a secret, given the name that it is stored under."""
    if name in ("PWD", "pwd") and text.startswith("/"):  # It is the working directory.
        return False
    return is_secret_at(secrecy(name), text)


def is_secret_at(level: Secrecy, text: str) -> bool:
    return level is Secrecy.CERTAIN or (level is Secrecy.POSSIBLE and looks_made_up(text))


def looks_made_up(text: str) -> bool:
    """Whether it is like a password or a key, and unlike a name, a path or a sentence."""
    return " " not in text and not is_a_path(text) and _has_a_jumble(text)


def is_a_path(text: str) -> bool:
    """A password may start with a slash too, and so may a key in Base64."""
    if not text.startswith(("/", "./", "../", "~/")):
        return False
    is_base64 = compiled(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/=]{20,}").fullmatch(text)
    return not is_base64 and (text.count("/") > 1 or "." in text or not _has_a_jumble(text))


def words_of(name: str) -> list[str]:
    """In lower case, and without a number at the end."""
    spaced: str = compiled(_WORD_BREAK).sub(" ", name)
    return spaced.lower().rstrip("0123456789 ").split()


def _has_a_jumble(text: str) -> bool:
    return any(map(_is_jumbled, compiled(r"[A-Za-z0-9!#$%&*+@]{6,}").findall(text)))


def _is_jumbled(run: str) -> bool:
    if not any(map(str.isdigit, run)):
        return len(compiled(r"[a-z][A-Z]").findall(run)) * 5 > len(run) >= _SHORTEST_JUMBLE
    return any(map(str.isalpha, run)) and run.rstrip("0123456789").lower() not in _NUMBERED_TERMS


@functools.lru_cache(maxsize=4096)
def _secrecy(name: str) -> Secrecy:
    words = [word for word in words_of(name) if not word.startswith(_LOOKALIKES)]
    before, last = ["", "", *words][-2:]
    if last in _ABOUT_A_SECRET:
        return Secrecy.NONE
    # In `token_text`, the token only says what the text is of.
    sure = words[1:] if words[:1] == ["token"] and before and not name.isupper() else words
    whole = "".join(words)
    if any(part in whole for part in _SECRET_PARTS) or any(map(_is_a_secret_word, ["", *sure], sure)):
        is_in_doubt = last in _PERHAPS_ABOUT_A_SECRET and before + last not in _SECRET_PARTS
        return Secrecy.POSSIBLE if is_in_doubt else Secrecy.CERTAIN
    owner, owned = _owner_and_owned(before, last)
    if owner in _OTHER_SENSES.get(owned or last, ()):
        # Services call their credentials by the same words, as in AZURE_STORAGE_KEY.
        is_a_setting = name.isupper() and "key" in owned and owner not in ("cache", "pub", "public", "sort")
        return Secrecy.POSSIBLE if is_a_setting else Secrecy.NONE
    # A setting such as VENDOR_KEY is seldom anything else, but a variable is often the key of a dict.
    is_a_setting = (owned or last) in ("key", "pass", "pwd", "token") and bool(owner) and name.isupper()
    if is_a_setting or (last == "pass" and before not in _EITHER_SENSE):
        return Secrecy.CERTAIN
    is_a_key = "key" in words[:-1] or (owned == "key" and owner) or ("key" in owned and name.isupper())
    is_possible = is_a_key or last in _POSSIBLE_WORDS or last.endswith("token") or sure != words
    return Secrecy.POSSIBLE if is_possible or owned in ("pass", "pwd") else Secrecy.NONE


def _owner_and_owned(before: str, word: str) -> tuple[str, str]:
    """("db", "pass") for both `dbpass` and `db_pass`."""
    owned = next(filter(word.endswith, _OWNED), "")
    return (word.removesuffix(owned) or before, owned) if owned else (before, "")


def _is_a_secret_word(before: str, word: str) -> bool:
    # `token` must end a word, or `tokens` and `tokenizer` would hide half of a parser's variables.
    if word.rstrip("0123456789").endswith("token"):
        is_in_doubt = before in _EITHER_SENSE or before.endswith("ed")  # As in `predicted_token`.
        return before not in _OTHER_SENSES["token"] and not is_in_doubt
    owner, owned = _owner_and_owned(before, word)
    is_owned = bool(owned) and owner in _OWNERS and owner not in _OTHER_SENSES.get(owned, ())
    return is_owned or owned == "pw" or word in _SECRET_WORDS
