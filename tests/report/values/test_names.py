"""Secrets by their names, beside their names, and in the environment."""

import collections
import json
import multiprocessing
import os
import resource
import signal
import sys
import types
from pathlib import Path

import pytest

from frametools import describe
from frametools.report import format_exception
from frametools.report.cores import report_on_core
from tests.targets import frames_named, report_on, running_small, script

WORD, JUMBLE = "".join(reversed("elttekmulp")), "".join(reversed("elttek24mulp"))


def test_names_of_secrets():
    names = """VENDOR_KEY STRIPE_KEY master_key licenseKey SSHKey authkey APIKEY api_keys pw db_pw new_pw pass
        DB_PASS DBPASS smtpPass storepass creds PGPASSWORD MYSQL_PWD pwd GITHUBTOKEN token2 csrf _xsrf
        PHPSESSID connect.sid session_id session_key otp psk passcode Proxy-Authorization SECRET_KEY_BASE
        MONGOPASS ORAPWD SENDGRIDKEY bindpw newpw GITHUB_TOKEN github_token SHARED_TOKEN TOKEN_GITHUB db_pass
        access_token_value"""
    assert [name for name in names.split() if describe(WORD, name=name) != "<masked>"] == []


def test_names_that_hide_only_what_looks_made_up():
    names = """vendor_key session user_session next_token secret_id auth_url salt KEY STRIPE_KEY_LIVE DB_KEY
        AZURE_STORAGE_KEY AZURE_SEARCH_KEY COSMOS_PRIMARY_KEY PAGERDUTY_ROUTING_KEY S3_KEY VENDOR_KEY_OLD
        TEXT_KEY DATE_KEY ENTER_KEY predicted_token token_text id_to_token token_offsets shadow_pass
        current_pass"""
    for name in names.split():
        assert describe(JUMBLE, name=name) == describe(JUMBLE.encode(), name=name) == "<masked>"
        for plain in "hello", "last_name", "user:42", "sha256", "/tmp/a1b2c3d4/x", ["a1b2c3d4"]:
            assert describe(plain, name=name) == repr(plain)


def test_names_of_no_secret():
    names = """token_ids eos_token pad_token EOS_TOKEN tokens max_tokens sort_key SORT_KEY cache_key
        primary_key public_key s3_key key keys MONKEY keyword passed bypass compass pass_count first_pass
        passenger author authority OLDPWD SSH_AUTH_SOCK AUTH_USER cookiecutter secret_name
        TOKENIZERS_PARALLELISM model_key CACHE_KEY"""
    assert [name for name in names.split() if describe(JUMBLE, name=name) != repr(JUMBLE)] == []
    assert describe({"PWD": "/srv", "cwd": "/srv"}) == "{'PWD': '/srv', 'cwd': '/srv'}"


def test_the_key_of_a_process():
    process = multiprocessing.Process()
    process.authkey = WORD.encode()
    assert "'authkey': <masked>" in describe(process._config)


@pytest.mark.parametrize("label, holder", [("name", "value"), ("Key", "Value"), ("header", "new_value")])
def test_a_record_of_a_name_and_a_value(label, holder):
    for name in "DB_PASSWORD", "DB_HOST", "a bad password":
        fields = {holder: WORD, label: name}
        late = {holder: WORD, **dict.fromkeys("abcdefghij", 0), label: name.encode()}
        row = collections.namedtuple("Row", fields)(**fields)
        for record in fields, late, [fields], row, types.SimpleNamespace(**fields):
            assert (WORD in describe(record)) == (name != "DB_PASSWORD")
            assert WORD in describe(record, mask=False)


@pytest.mark.parametrize(
    "line",
    [
        "int(record.value)",
        "int(table['value'])",
        "int(deep[0][0][0][0]['value'])",
        "int(keyed['password'])",
        "int(table.get('value'))",
    ],
)
def test_a_field_that_does_not_fit_in_its_records_description(line):
    filler = dict.fromkeys("abcdefghij", 0)
    table = filler | {"key": "DB_PASSWORD", "value": WORD}
    scope = {"table": table, "record": types.SimpleNamespace(**table), "deep": [[[[table]]]]}
    with pytest.raises(ValueError) as caught:
        eval(f"lambda: {line}", scope | {"keyed": filler | {"password": WORD}})()
    assert WORD not in format_exception(caught.value) and WORD in format_exception(caught.value, mask=False)


def test_an_item_after_its_name():
    for row in ["DB_PASSWORD", WORD], (1, "DB_PASSWORD", WORD), ("API_KEY", WORD, "a"), ["password", JUMBLE]:
        assert describe(row) == repr(row).replace(repr(WORD), "<masked>").replace(repr(JUMBLE), "<masked>")
    for row in ["DB_PASSWORD", "DB_HOST"], ["-e", "DB_PASSWORD", "-v"], [1, "DB_PASSWORD", 2]:
        assert describe(row) == repr(row)


def variables_of(mask=True, **variables):
    with pytest.raises(ZeroDivisionError) as caught:
        eval(f"lambda {', '.join(variables)}: 1 / 0")(**variables)
    return json.loads(format_exception(caught.value, "json", mask=mask))["exceptions"][0]["frames"][-1][
        "variables"
    ]


def test_two_variables_of_a_frame():
    assert variables_of(key="DB_PASSWORD", user="ann", value=WORD) == {
        "key": "'DB_PASSWORD'",
        "user": "'ann'",
        "value": "<masked>",
    }
    assert variables_of(v=[WORD], k=b"authorization")["v"] == "<masked>"
    assert variables_of(a="api_key", b=JUMBLE, c=f"got {JUMBLE}")["c"] == "'got <masked>'"
    assert variables_of(key="DB_PASSWORD", value=WORD, mask=False)["value"] == repr(WORD)
    for shown in {"key": "DB_HOST", "value": JUMBLE}, {"field": "password", "table": "users", "data": {}}:
        assert variables_of(**shown) == {name: repr(value) for name, value in shown.items()}


def test_what_a_secret_was_made_from():
    found = variables_of(
        a=WORD, b=JUMBLE, c="language", pw=WORD + "1", cookie=f"language=en; id={JUMBLE}; a=1"
    )
    assert (found["a"], found["b"], found["c"]) == ("'<masked>'", "'<masked>'", "'language'")


def test_the_environment_as_it_is_now(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", WORD)
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{JUMBLE}@db/shop")
    assert variables_of(a=f"sent {WORD}!", b=[JUMBLE]) == {"a": "'sent <masked>!'", "b": "['<masked>']"}
    monkeypatch.setattr(os, "environ", {"SHOP_TOKEN": JUMBLE, 1: 2})
    assert variables_of(a=JUMBLE, b=WORD) == {"a": "'<masked>'", "b": repr(WORD)}


@pytest.mark.parametrize(
    "name, value",
    [
        *((name, WORD) for name in ("DB_PASSWORD", "DB_PASSWORD_OLD", "VENDOR_KEY", "API_SECRET_PROD")),
        *((name, JUMBLE) for name in ("AZURE_STORAGE_KEY", "DB_KEY", "VENDOR_KEY_OLD", "AUTH_HEADER")),
    ],
)
def test_a_secret_in_the_environment(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert variables_of(a=f"sent {value}") == {"a": "'sent <masked>'"}


def test_settings_in_the_environment_blank_out_nothing(monkeypatch):
    settings = {
        "PWD": "/project42",
        "OLDPWD": "/srv/old",
        "USE_AUTH": "true",
        "AUTH": "disabled",
        "TOKEN": "1",
    }
    settings |= {"GOOGLE_APPLICATION_CREDENTIALS": "/etc/shop/account", "CREDS": "account.json"}
    settings |= {"AUTH_REALM": "production", "SECRETS_BUCKET": "my-bucket", "COOKIE_SAMESITE": "strict"}
    settings |= {"AUTH_LDAP_GROUP": "engineering"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for value in settings.values():
        assert variables_of(a=[value]) == {"a": repr([value])}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_environment_from_inside_outside_and_a_core(tmp_path):
    source = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_CORE, [resource.getrlimit(resource.RLIMIT_CORE)[1]] * 2)
        def serve(first, later, other):
            ready(dict(password="{}") and False)
        os.environ["LATER_PASSWORD"] = os.environ["OTHER"][::-1]
        serve(os.environ.pop("FIRST_TOKEN"), os.environ["LATER_PASSWORD"], os.environ["OTHER"])
    """
    path, env = script(tmp_path, source.format(WORD)), {"FIRST_TOKEN": JUMBLE, "OTHER": "harmless"}
    expected = {"first": "'<masked>'", "later": "'<masked>'", "other": "'harmless'"}
    with running_small(sys.executable, path, env=env, cwd=tmp_path) as process:
        for report in json.loads(process.first_line), report_on(process.pid):
            (frame,) = frames_named(report, "serve")
            assert frame["variables"] == expected and '"*****' in frame["location"]["source"]
        pattern = Path("/proc/sys/kernel/core_pattern").read_text()
        if (
            not pattern.startswith("core")
            or resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY
        ):
            return
        process.send_signal(signal.SIGABRT)
        process.wait(60)
    (core,) = tmp_path.glob("core*")
    report = report_on_core(str(core), None, mask=True)
    core.unlink()
    assert [frame.variables for frame in report.frames() if frame.function == "serve"] == [expected]
