"""Secrets by their form and by their value."""

import io
import json
import re

import pytest

from frametools import describe, dump
from frametools.report import crashes, format_exception
from frametools.report.values.masking import mask_forms
from tests.processes import ROOT

SECRET = "".join(reversed("9z8Y7x6W5v4U3t2S1r"))  # No line of source has it.


@pytest.mark.parametrize(
    "form",
    [
        *("https://a.example/x?page=2&api_key={}&next=1", "https://a.example/x?key={}", "/b?sv=1&sig={}"),
        *("postgres://ann:{}@db/app", "host=db user=app password={} port=5", "Server=a;Pwd={};Port=1"),
        *(
            "dbname=a password='{}' port=5",
            "backup --password={} -v",
            "backup --token {} -v",
            "curl -u ann:{} x",
        ),
        *("AWS_SECRET_ACCESS_KEY={} run", "GET / HTTP/1.1\r\nAuthorization: {}\r\nHost: a", "Cookie: {}"),
        *(
            '{{"user": "ann", "password": "{}"}}',
            "{{'token': '{}'}}",
            "sent Bearer {} to it",
            "curl -H 'X-Api-Key: {}' a",
        ),
        *("ann:{}@db:5432", "db:\n  user: ann\n  password: {}\n", "https://hooks.slack.com/services/{}"),
        *("smtp://ann@shop.example:{}@mail:587", "/b?user[password]={}&a=1", "/b?user%5Btoken%5D={}"),
        *('{{"password" : "{}"}}', '{{"password":\n\t"{}"}}', r'{{"body": "{{\"token\": \"{}\"}}"}}'),
        *("backup --password  {} -v", "users:\n  - password: {}\n"),
        "-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----",
        *("mysql -uroot -p{} shop", "/usr/bin/mysqldump -p{}", "sshpass -p {} ssh -p 22 a", "7z x -p{} a.7z"),
        *(
            "docker login -u ann -p {} hub",
            "redis-cli -h a -a '{}' ping",
            "sqlcmd -U sa -P {}",
        ),
        *("openssl rsa -passin pass:{}", "aws configure set aws_secret_access_key {}", "PGPASSWORD={} psql"),
        *(
            "CREATE USER app WITH PASSWORD '{}'",
            "alter role a encrypted password E'{}' valid",
            "PRAGMA key='{}'",
        ),
        *("CREATE USER a IDENTIFIED WITH plugin BY '{}';", "CREATE USER a IDENTIFIED BY {};", "SECRET '{}'"),
        *("SET PASSWORD FOR 'a'@'b' = '{}'", "SET a = PASSWORD('{}')", "WHERE password = '{}' AND a = 1"),
        "INSERT INTO users (name, born, password, role) VALUES ('a, b', now(), '{}', 'admin')",
        *("<user>ann</user><password>{}</password>", '<w:Password Type="text">{}</w:Password>'),
        *("<token><![CDATA[{}]]></token>", '<add key="Password" value="{}"/>', '<p name="api_key">{}</p>'),
        *("<name>db.password</name>\n<value>{}</value>", '[{{"name": "DB_PASSWORD", "value": "{}"}}]'),
        *("- name: DB_PASSWORD\n  value: {}\n", "ParameterKey=DbPassword,ParameterValue={}"),
        *(
            "sent Basic {} to it",
            "https://{}@git.example/r",
            "https://{}:@api.example",
            "[db]\npassword   = {}",
        ),
        *("machine a login ann password {}", "refused, password: {} (again)", "'password' => '{}'"),
        *("Command '['mysql', '-p{}']' failed", "Command 'mysql -p{}' failed", 'ssh a "mysql -p{} shop"'),
        *("sqlplus ann/{}@db:1521/a", "curl -uann:{} a", "alter user a identified by {}", "PASSWORD=N'{}'"),
        *("https://discord.com/api/webhooks/{}", "a=1; session={}; b=2"),
        *("SET password = md5('{}')", "WHERE password = crypt('{}', salt)", "pw=hex(sha1('{}'))"),
        *('{{"value": "{}", "name": "DB_PASSWORD"}}', '<property value="{}" name="password"/>'),
        *('<entry key="db.password">{}</entry>', "<key>password</key><string>{}</string>"),
        '[{{"value": "db", "name": "HOST"}}, {{"value": "{}", "type": "text", "name": "TOKEN"}}]',
        '<a name="host" value="db"/><a name="token" value="{}"/><a value="80" name="port"/>',
        *(
            "sqlplus scott/{}@orcl",
            "scott/{}@orcl",
            "docker run a curl -u ann:{} b",
            "docker run a -u ann:{}",
        ),
    ],
)
def test_only_the_secret_is_hidden(form):
    assert mask_forms(form.format(SECRET)) == form.format("<masked>")
    for value in (form.format(SECRET), form.format(SECRET).encode(), [form.format(SECRET)]):
        assert SECRET[:6] not in describe(value) and SECRET[:6] in describe(value, mask=False)


@pytest.mark.parametrize(
    "form, secret",
    [
        ("postgres://ann:{}@db/app", "a/{}"),
        ("Server=a;Password={};Port=1", "my {}"),
        ("Authorization={} sent", "Basic {}"),
        ("mysql -p{} shop", "'my {}'"),
        ("sent Basic {} to it", "dXNlcjpwYXNz"),
        ("sqlplus -s scott/{}@orcl", "tiger"),
        ("docker run a curl -u admin:{} b", "admin"),
        ("WITH PASSWORD '{}' LOGIN", "it''s my {}"),
        ("https://api.telegram.org/bot{}/getMe", "1234567:{0}{0}"),
        ('{{"password": "{}", "a": 1}}', r"a\"{}"),
        ('{{"api_key": [{}], "a": 1}}', '"]", "{}"'),
        ('{{"credentials": {{{}}}, "a": 1}}', '"a": {{"b": 1}}, "k": "{}"'),
    ],
)
def test_all_of_a_secret_is_hidden(form, secret):
    assert mask_forms(form.format(secret.format(SECRET))) == form.format("<masked>")


@pytest.mark.parametrize(
    "start",
    [
        "eyJhbGciOiJIUzI1NiJ9.e30.",
        "sk-",
        "sk-ant-api03-",
        "ghp_",
        "xoxb-",
        "sk_live_",
        "AIza",
        "hf_",
        *("glpat-", "SG.", "dop_v1_", "hvs.", "shpat_", "xapp-1-", "AGE-SECRET-KEY-1"),
    ],
)
def test_well_known_keys(start):
    assert describe(f"using {start}{SECRET} now") == "'using <masked> now'"


def test_an_amazon_key():
    assert describe("AKIA" + SECRET.upper()[:16]) == "'<masked>'"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "https://a.example:8443/x?page=2&token_count=5",
            "bad token: expected a name",
            "password is required",
        ),
        *(
            "token=None",
            "mailto:ann@shop.example",
            "python:3.12@sha256:5f70bf18",
            "password_min_length=12",
            "task-runner-for-the-nightly-build",
            "sk-learn-is-a-library-for-ml",
        ),
        *("http://a.example:80/@ann", "http://[::1]:80/@ann", "ssh://git@a.example:22/b", "file://C:/a@b"),
        "no credentials: [Errno 2] no such file",
        "it has no 'password=' in it",
        *(
            "ssh -p 2222 a",
            "mysql -p shop",
            "docker run -u 1000:1000 -p 80:80 a",
            "mkdir -p a",
            "Basic training",
        ),
        *(
            "docker login --password-stdin hub",
            "WHERE password = %s",
            "password=${DB_PASSWORD}",
            "PWD=/srv ls",
        ),
        *(
            "<tokens>12</tokens>",
            '{"name": "DB_HOST", "value": "db"}',
            "unexpected token 'else'",
            "session=main",
        ),
        *("npm_config_registry_for_tests", "column 'password' is missing", "https://annsmith@git.example/r"),
        *("-----BEGIN PUBLIC KEY-----MIIB", "key=value", "user@example.com", "Bearer of bad news"),
        *("docker run --name mysql -p3306:3306", "docker run -u app:app", "rsync -u host:/data"),
        *("uses actions/checkout@v4", '[{"name": "TOKEN"}, {"value": "db", "name": "HOST"}]'),
    ],
)
def test_what_is_no_secret(text):
    assert describe(text) == repr(text)


@pytest.mark.parametrize(
    "name", "token_count pass_rate token_type password_file auth_method pass_number".split()
)
def test_names_that_are_about_a_secret(name):
    assert describe("plain", name=name) == "'plain'"


def test_numbers_are_not_masked():
    assert describe({"token": 512, "secret": 0.75}) == "{'token': 512, 'secret': 0.75}"


def test_command_lines_and_raw_headers():
    assert describe(["backup", "--password", SECRET, "-v"]) == "['backup', '--password', <masked>, '-v']"
    assert describe(["curl", "-u", f"ann:{SECRET}"]) == "['curl', '-u', <masked>]"
    for harmless in ["python", "-u", "a.py"], ["fetch", "-u", "https://a.example"]:
        assert describe(harmless) == repr(harmless)
    assert describe((b"Cookie", b"cookie", SECRET.encode())) == "(b'Cookie', b'cookie', <masked>)"
    assert describe(("token", "name", "value")) == "('token', 'name', 'value')"


def test_short_options():
    assert (
        describe(["mysql", "-uroot", f"-p{SECRET}", SECRET])
        == "['mysql', '-uroot', '-p<masked>', '<masked>']"
    )
    assert (
        describe(("sshpass", "-p", SECRET, "ssh", "-p", "22"))
        == "('sshpass', '-p', <masked>, 'ssh', '-p', '22')"
    )


def test_a_token_as_a_urls_user():
    for password in "x-oauth-basic", "unused":
        assert SECRET not in describe(f"https://{SECRET}0123:{password}@git.example/r")


def test_pairs_that_are_lists():
    settings = json.loads(json.dumps([("user", "ann"), ("password", SECRET)]))
    assert describe(settings) == "[['user', 'ann'], ['password', <masked>]]"
    assert describe(settings, mask=False) == repr(settings)
    scope = {"headers": ([b"authorization", SECRET.encode()],)}
    assert describe(scope) == "{'headers': ([b'authorization', <masked>],)}"
    for names in ["token", "user"], {"columns": ["token", "user"]}, [["token", "user", "role"]]:
        assert describe(names) == repr(names)


def test_a_secret_that_outruns_the_search():
    for text in (
        "db://ann:" + "x" * 5000 + "@host",
        "-----BEGIN PRIVATE KEY-----\n" + "x" * 5000,
        "?token=" + "x" * 5000,
        "<token>" + "x" * 5000 + "</token>",
    ):
        assert "xxx" not in describe(text)


@pytest.mark.portable
@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *("a", "a=", "://a:", "://", "token=", 'token="', "token: ", "eyJ", "sk-", "-u a", "-", "a "),
        *("value=", 'key value="', "key'>", "token=a(", "sqlplus ", "a/", "<key"),
        *("token {", "token={", 'token=["', ";token=", "token=\\", 'token=\\"\\', "\\", "://a:/"),
        *(
            "<token>",
            "name=token ",
            "password '",
            "mysql -p'",
            "insert (a) ",
            "Basic ",
            "a@",
            " -'a",
            "token ",
        ),
    ],
)
def test_a_search_ends_on_a_long_hostile_text(unit):
    """It would take hours if the work were quadratic."""
    for start in "", 'token=\\"':
        assert mask_forms(start + unit * (300_000 // len(unit)) + "!") != ""


def test_a_masked_value_is_masked_wherever_it_is():
    def sign_in(user, password):
        raise ValueError(f"{password} was refused for {user}")

    def wrapper(*args):
        greeting, long, raw = f"hello {args[1]}!", "-" * 70 + args[1], args[1].encode()
        sign_in(*args)

    with pytest.raises(ValueError) as caught:
        wrapper("reader", SECRET)
    reports = [format_exception(caught.value, format) for format in ("text", "json", "html")]
    assert all("greeting" in each and SECRET[:6] not in each for each in reports)
    text = format_exception(caught.value)
    assert "args = ('reader', '<masked>')" in text and "greeting = 'hello <masked>!'" in text
    assert "ValueError: <masked> was refused for reader" in text
    assert SECRET in format_exception(caught.value, mask=False)


@pytest.mark.parametrize("name", ["sync-{}", "db://ann:{}-by-its-form@host"])
def test_a_secret_in_the_name_of_a_thread_that_crashed(name):
    def sign_in(password):
        raise ValueError

    with pytest.raises(ValueError) as caught:
        sign_in(SECRET if name.startswith("sync") else None)
    thread = crashes.collect(caught.value, True, name.format(SECRET)).thread
    assert "<masked>" in thread and SECRET not in thread


def test_a_secret_in_the_source_line():
    def connect(password, file):
        dump(file, "json")

    connect("hunter2-hunter2", file := io.StringIO())
    assert "hunter2" not in file.getvalue()
    assert json.loads(file.getvalue())["stacks"][0]["frames"][-2]["location"]["source"].startswith(
        'connect("*******'
    )


def test_a_secret_that_is_also_a_word_hides_only_strings():
    assert (
        describe({"password": "password", "user": "password1"})
        == "{'<masked>': <masked>, 'user': '<masked>1'}"
    )
    assert describe([{"token": "range"}, range(2)]) == "[{'token': <masked>}, range(0, 2)]"


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, and so on Debian 12, `re` matches those wrongly, which let secrets through."""
    sources = (ROOT / "frametools").rglob("*.py")
    assert [
        path.name for path in sources if re.search(r"\)([*+?]|\{[\d,]+\})\+", path.read_text("utf-8"))
    ] == []
