"""The callers file, as people save it and mistype it. Nothing here listens."""

import pytest

from cosyvoice_vllm import AuthenticationError, ConfigurationError, PermissionDeniedError
from cosyvoice_vllm.core.caller import ADMIN_CALLER, DEFAULT_CALLER, Caller
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.callers import read_callers

FILE = """\
# 北方 is the team in Harbin
["北方"]
keys = ["secret-1", "secret-2"]
max_streams = 4

[south]
keys = [
  'secret-3',  # in the web page
]
can_store = false"""
NORTH = Caller("北方", max_streams=4)
SOUTH = Caller("south", can_store=False)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "callers.toml").write_text(FILE, "utf-8")
    return tmp_path / "callers.toml"


def bearer(key, **others):
    return {"authorization": f"Bearer {key}", **others}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_file_is_read_however_it_was_saved(path, encoding, ending):
    path.write_bytes(FILE.replace("\n", ending).encode(encoding))
    assert read_callers(path) == {"secret-1": NORTH, "secret-2": NORTH, "secret-3": SOUTH}


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"secret-1"', "secret-1", 3, "not valid TOML"),
        ('"secret-1"', "“secret-1”", 3, "not valid TOML"),
        ("[south]", '["北方"]', 6, "not valid TOML"),
        ('["北方"]', "", 3, "name in brackets"),
        ("[south]", "[[south]]", 6, "name in brackets"),
        ("[south]", '["../south"]', 6, "letters, digits"),
        ("[south]", "[Admin]", 6, "reserved"),
        ("[south]", "[South]\nkeys = []\n[south]", 8, "in another case"),
        ("max_streams = 4", "secret-4 = 4", 4, "only these fields"),
        ("= 4", "= 0", 4, "1 or more"),
        ("= 4", "= true", 4, "whole number"),
        ("false", '"false"', 10, "without quotes"),
        ('["secret-1", "secret-2"]', '"secret-1"', 3, "list of keys"),
        ('keys = ["secret-1", "secret-2"]', "", 2, "list of keys"),
        ("secret-3", "secret-3 ", 7, "without spaces"),
        ("secret-3", "secret-2", 7, "someone else's"),
        ("secret-3", "secret-of-the-admin", 7, "someone else's"),
    ],
)
def test_a_mistake_is_refused_by_its_line_and_without_a_key(path, old, new, line, cause):
    path.write_text(FILE.replace(old, new), "utf-8")
    with pytest.raises(ConfigurationError, match=cause) as caught:
        Access(callers_file=path, admin_key="secret-of-the-admin")
    assert f"line {line}" in str(caught.value) and "secret" not in str(caught.value)


def test_each_key_is_its_caller_and_only_the_admins_administers(path):
    access = Access(api_keys=["plain"], admin_key="root", callers_file=path)
    callers = [access.caller_of(key) for key in ("plain", "root", "secret-2")]
    assert callers == [DEFAULT_CALLER, ADMIN_CALLER, NORTH]
    for key in ("plain", "secret-2"):
        with pytest.raises(PermissionDeniedError):
            access.check_admin(key)
    with pytest.raises(AuthenticationError):
        Access(callers_file=path).caller_of(None)


def test_a_bad_or_missing_file_leaves_the_old_one_and_a_good_one_withdraws_keys(path, caplog):
    access = Access(callers_file=path)
    identify = access.admit(bearer("secret-1"))
    for spoil in (lambda: path.write_text("[north"), lambda: path.write_text(""), path.unlink):
        spoil()
        access.reload()
        assert identify() == NORTH
    assert caplog.text.count("The callers stay as they were") == 3
    path.write_text(FILE.replace("secret-1", "secret-5"), "utf-8")
    access.reload()
    assert access.caller_of("secret-5") == NORTH
    with pytest.raises(AuthenticationError):
        identify()


def test_a_trace_is_short_and_holds_no_key(path):
    headers = bearer("secret-1", traceparent="0" * 1000, **{"x-request-id": "secret-1/7"})
    assert Access(callers_file=path).admit(headers)().trace == "[key]/7 " + "0" * 128
