"""Secrets in the lines of source that a report quotes."""

import json

import pytest

from frametools.report import format_exception
from frametools.report.values.passages import Passage
from frametools.report.values.secrets import Secrets

WORD, JUMBLE = "".join(reversed("elttekmulp")), "".join(reversed("elttek24mulp"))


def masked(source, numbers=None):
    lines, secrets = source.split("\n"), Secrets()
    passage = Passage(lines, numbers or range(1, len(lines) + 1))
    passage.teach(secrets)
    return "\n".join(passage.masked(secrets).values())


def table(text):
    return [line.replace("¶", "\n") for line in text.strip().split("\n")]


# § is a secret that is a plain word, and ¤ is one that looks made up. ¶ ends a line.
HIDDEN = r'''
connect("app.db", password="§", user="ann")
connect(¶    password=¶        # It is rotated.¶        "§",¶    user="ann",¶)
connect(password=("§"¶    "§"), user="ann")
password = '§'; user = "ann"
self.api_key = b"§"
token = r"""§¶§"""
token = f"§{number}§"
token = "§" + suffix + "§"
token += "§"
password = "§".encode("utf-8")
password = \¶    "§"
if (token := "§"): go("on")
password: str = "§"
self.password: Optional["str"] = "§"
user, password = "ann", "§"
(user, password) = ("ann", "§")
key, value = "DB_PASSWORD", "§"
a = password = "§"
def connect(user="ann", password="§", *, token: str = "§", host="db"): pass
f = lambda user, password="§": go("on")
settings = {"user": "ann", "password": "§", "host": "db"}
settings = {PASSWORD: "§"}
credentials = {"ann": "§", "bob": ["§", "§"]}
credentials = dict(ann="§")
os.environ["PGPASSWORD"] = "§"
os.environ[f"{service}_TOKEN"] = "§"
passwords[user] = "§"
if password == "§" and user == "ann": go("on")
if "§" != form["password"]: go("on")
assert form.get("password") == "§", "refused"
if password.strip() in ("§", "§"): go("on")
for password in ["§"]: go("on")
with connect(password="§") as db, open("log") as log: pass
os.environ.get("SECRET_KEY", "§"), os.environ["NO_PORT"]
os.getenv("VENDOR_KEY", default="§")
os.getenv("DB_PASSWORD") or "§"
os.environ.setdefault(¶    "API_TOKEN",¶    "§",¶)
getattr(settings, "password", "§")
config.get("db", "password", fallback="§")
password = os.getenv("WORD", "§")
password = given or "§"
password = "§" if stage == "test" else "§"
parser.add_argument("-p", "--password", default="§", help="the password")
parser.add_argument("-x", dest="api_key", default="§")
password: str = Field(default="§", description="of the database")
headers = [("Accept", "all"), ("X-Api-Key", "§")]
request.add_header("Authorization", "Bearer §")
get(url, auth=("§", "§"))
get(url, auth=HTTPBasicAuth(user, "§"))
server.login("ann", "§")
user.set_password("§")
pin = SecretStr("§")
secret = base64.b64decode("§")
token = sign(claims, "¤", algorithm="HS256")
client = Client(stripe_key="¤")
env = [{"value": "§", "name": "DB_PASSWORD"}]
Variable(name="DB_PASSWORD", value="§")
connect("postgres://app:§@db/prod")
connect(f"postgres://{user}:§@{host}/prod")
connect("postgres://" + user + ":§@db/prod")
connect("postgres://app:"¶    "§"¶    "@db/prod")
connect("postgres://app:%s@db/prod" % "¤")
connect("host=db password={}".format("¤"))
send(b"GET /\r\nAuthorization: §\r\nHost: a")
send("{\"password\": \"§\"}")
run(["mysql", "-uroot", "-p§", "shop"])
run(["mysql", "-p" + "§"])
run(["backup", "--password", "§", "-v"])
run("sshpass -p § ssh -p 22 host", shell=True)
execute("""¶    CREATE USER app¶    WITH PASSWORD '§'¶""")
print(f"{connect(password='§')} and {row["name"]}")
print(f"{connect(password="§")}")
connect(db)  # password=§
connect("it's", '#', password="§")
connect(password="§
connect(user="ann" password="§"))
password = "§"; log("it was §!")
Client(key="¤")
jwt.encode(claims, key="¤", algorithm="HS256")
execute("ALTER USER a PASSWORD %s", ("§",))
execute("UPDATE users SET password=? WHERE name=?", ("¤", "ann"))
Field(default="§", alias="API_KEY")
self.assertEqual(user.password, "§", "refused")
assert_equal("§", form["password"])
API_KEYS.append("§")
self.passwords.extend(["§"])
SECRET_KEY = env.str("X", "§")
row = [1, "DB_PASSWORD", "§"]
'''
SHOWN = r"""
password = os.environ["DB_PASSWORD"]
password = os.environ.get("OAUTH2PASSWORD", "")
password = getpass("Password: ")
token = request.headers.get("X-Token")
token = line.split(":")[1].decode("utf-8")
token = open("/run/secrets/token").read()
secret = client.get_secret("db/prod")
if token == "(" or token.kind == "NAME" or token["type"] == "word": go("on")
if "password" in form and name == "password": go("on")
if name in ("password", "token"): go("on")
if password: state = "ready"
columns = ["token", "user", "role"]
config.get("credentials", "password")
password = getattr(other, "db_password", None)
open("credentials.json", "rb")
parser.add_argument("--password", "-p", help="the password")
parser.add_argument("--token-file", default="token.txt")
click.option("--password", "given")
tokenizer(eos_token="</s>", pad_token="[PAD]", sort_key="last_name", cache_key="user42", key="name")
get(url, headers={"Authorization": f"Bearer {token}", "Accept": "all"})
get(url, headers={"Authorization": "Bearer " + token})
get(url, headers={"Authorization": "Bearer %s" % token})
connect(f"postgres://{user}:{password}@db/prod")
connect("postgres://%s:%s@db/prod" % (user, password))
connect(f"host=db password={password} port=5")
execute("SELECT 1 FROM users WHERE password = ? AND token = %s", (a, b))
raise ValueError("bad token: expected a name")
raise TokenError("unexpected end")
def check(token) -> "Result": return "fine"
run(["docker", "run", "-p", "80:80", "app"])
connect(password=password, user="ann")
execute("SELECT 1 FROM users WHERE name = %s", ("user42",))
print(f"token {token}", "done")
self.assertEqual(field.name, "password")
tokens.append("word")
required = ["DB_PASSWORD", "DB_HOST"]
"""


@pytest.mark.parametrize("source", table(HIDDEN))
def test_only_the_secret_is_hidden(source):
    stars = source.replace("§", "*" * len(WORD)).replace("¤", "*" * len(JUMBLE))
    assert masked(source.replace("§", WORD).replace("¤", JUMBLE)) == stars


@pytest.mark.parametrize("source", table(SHOWN))
def test_what_is_no_secret(source):
    assert masked(source) == source


def test_lines_that_are_not_shown_count():
    filler = "0,\n" * 300
    source = f'doc = """\nwith "\n"""\ndef f():\n    secrets = [\n{filler}"{WORD}",\n]\n    return "{JUMBLE}"'
    assert masked(source, [306, 308]) == f'"{"*" * len(WORD)}",\n    return "{JUMBLE}"'


@pytest.mark.parametrize(
    "unit",
    ["(", "a(", '"', "'''\"", 'f"{', 'f"{a{b}', "\\", '"a"+', '"a"%', "a=", '"a",', "a.b()", "#\n", "a or "],
)
def test_hostile_source_takes_linear_time(unit):
    assert masked("password=" + unit * (10_000 // len(unit)))


def crash_of(path):
    with pytest.raises(Exception) as caught:
        exec(compile(path.read_bytes(), str(path), "exec"), {})
    return caught.value


@pytest.mark.parametrize(
    "start, encoding, ending",
    [("", "utf-8", "\n"), ("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\r\n")],
)
def test_a_report_keeps_its_carets(tmp_path, start, encoding, ending):
    source = f"""{start}import contextlib
with contextlib.nullcontext(dict(token="{WORD}1")):
    for each in dict(secret="{WORD}2"):
        dict(é="é", password="é{WORD}3", size=1 / 0)
"""
    (path := tmp_path / "program.py").write_bytes(source.replace("\n", ending).encode(encoding))
    error = crash_of(path)
    for format in "text", "json", "html":
        assert WORD not in format_exception(error, format)
        assert WORD in format_exception(error, format, mask=False)
    lines = format_exception(error).split("\n")
    (at,) = [number for number, line in enumerate(lines) if "size=" in line]
    assert lines[at + 1] == " " * lines[at].index("1 / 0") + "^^^^^"


@pytest.mark.parametrize(
    "line", ['connect(password="{}" user=1)', 'connect(password="{}', "DB_PASSWORD={}!", "<token>{}</token>"]
)
def test_the_line_of_a_syntax_error(tmp_path, line):
    (path := tmp_path / "program.py").write_text(line.format(JUMBLE) + "\n")
    report = format_exception(crash_of(path), "json")
    assert "****" in json.loads(report)["exceptions"][0]["location"]["source"] and JUMBLE not in report


def test_a_literal_is_masked_wherever_its_value_goes(tmp_path):
    source = (
        f'def fail(**given): raise KeyError(*given.values())\nfail(a=dict(password="{WORD}")["password"])'
    )
    (path := tmp_path / "program.py").write_text(source)
    assert "given = {'a': '<masked>'}" in (text := format_exception(crash_of(path))) and WORD not in text
