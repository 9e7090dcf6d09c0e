"""The types that people debug, made with the real libraries, from inside and from outside."""

import pytest

from tests.targets import both_reports, frames_named

SETUP = """
import array, dataclasses, datetime, http.client, io, queue, socket, subprocess
import logging, re, types, urllib.request, uuid
import asyncio, httpx, numpy as np, pandas as pd, pydantic, requests
@dataclasses.dataclass
class Order:
    _cache: int
    number: int
    card: str = dataclasses.field(repr=False)
class User(pydantic.BaseModel):
    name: str
    pin: pydantic.SecretStr
    notes: str = pydantic.Field(repr=False)
    _seen: int = 3
class Zone(datetime.tzinfo):
    pass
def filled(made):
    made.put_nowait(1)
    return made
def broken(value, /, **fields):
    vars(value).update(fields)
    return value
url = "https://shop.example:8443/orders?page=2&api_key=" + "k" * 9
answer = broken(requests.Response(), status_code=404, url=url)
def show(value):
    threading.Event().wait()
"""
MASKED_URL = "'https://shop.example:8443/orders?page=2&api_key=<masked>'"
VALUES = {
    "pd.DataFrame({'price': [1.5, 2.5, 3], 'name': list('abc')})": (
        "DataFrame(shape=(3, 2), columns=['price', 'name'])"
    ),
    "pd.DataFrame(np.zeros((2, 10)), index=['x', 'y'])": (
        "DataFrame(shape=(2, 10), columns=[0, 1, 2, 3, 4, 5, 6, 7, ... 10 items])"
    ),
    "pd.DataFrame({'a': [1]}, pd.date_range('2020', periods=4)).T": (
        "DataFrame(shape=(1, 4), columns=<DatetimeIndex>)"
    ),
    "pd.DataFrame(columns=pd.CategoricalIndex(['b', 'a']))": (
        "DataFrame(shape=(0, 2), columns=<CategoricalIndex>)"
    ),
    "pd.DataFrame({'a': [1, 2], 'b': [1, 2], 'c': 0}).set_index(['a', 'b'])": (
        "DataFrame(shape=(2, 1), columns=['c'])"
    ),
    "pd.DataFrame(columns=pd.Index(['a', 'b', 'é'], 'string[pyarrow]')[1:])": (
        "DataFrame(shape=(0, 2), columns=['b', 'é'])"
    ),
    "pd.DataFrame(columns=pd.Index(['a'], 'string[python]'))": "DataFrame(shape=(0, 1), columns=['a'])",
    "pd.Index(['a'], 'string[pyarrow]').append(pd.Index(['b'], 'string[pyarrow]'))": (
        "Index(['a', 'b'], length=2)"
    ),
    "pd.DataFrame()": "DataFrame(shape=(0, 0), columns=[])",
    "pd.Series([1.5, 2], name='price')": "Series(name='price', shape=(2,), dtype=float64)",
    "pd.Series(pd.Categorical(['a']))": "Series(shape=(1,))",
    "pd.Index([3, 4])": "Index([3, 4], length=2)",
    "(pd.NaT, pd.NA)": "(NaT, <NA>)",
    "pd.Timestamp('2020-01-02 03:04:05.000000007+01:00')": "Timestamp(2020-01-02T03:04:05.000000007+01:00)",
    "np.array([[0.1, 2], [3, 4]], np.float32)": (
        "ndarray(dtype=float32, shape=(2, 2), values=[[0.1, 2.0], [3.0, 4.0]])"
    ),
    "np.ma.array([1], mask=[True])": "MaskedArray(dtype=int64, shape=(1,))",
    "np.datetime64('2020-01-02')": "datetime64(2020-01-02)",
    "Order(1, 2, 'hidden')": "Order(number=2, _cache=1)",
    "User(name='ann', pin='1234', notes='hidden')": "User(name='ann', pin=SecretStr(<masked>))",
    "uuid.UUID(int=255)": "UUID('00000000-0000-0000-0000-0000000000ff')",
    "datetime.datetime(2030, 1, 2, tzinfo=Zone())": "datetime(2030-01-02T00:00:00[Zone])",
    "array.array('i', range(20))": "array('i', [0, 1, 2, 3, 4, 5, 6, 7, ... 20 items])",
    "types.MappingProxyType({'region': 'north'})": "mappingproxy({'region': 'north'})",
    "(filled(queue.Queue(5)), filled(queue.SimpleQueue()), filled(asyncio.Queue()))": (
        "(Queue([1], maxsize=5), SimpleQueue([1]), Queue([1]))"
    ),
    "requests.Request('GET', url).prepare()": f"PreparedRequest('GET', {MASKED_URL})",
    "(re.compile('a+'), logging.getLogger('shop'))": "(Pattern('a+'), Logger('shop'))",
    "(threading.BoundedSemaphore(2), asyncio.Semaphore())": "(BoundedSemaphore(value=2), Semaphore(value=1))",
    "broken(threading.Thread(name='a'), value=1)": "Thread('a', value=1)",
    "answer": f"Response(404, {MASKED_URL})",
    "httpx.Response(200, request=httpx.Request('GET', url))": f"Response(200, {MASKED_URL})",
    "httpx.Request('POST', url)": f"Request('POST', {MASKED_URL})",
    "urllib.request.Request(url)": f"Request({MASKED_URL})",
}
STARTS = {
    "threading.Condition()": "Condition(<unlocked _thread.RLock",
    "asyncio.Condition()": "Condition(<unlocked Lock at",
    "socket.socket()": "socket(fd=",
    "subprocess.Popen(['true', '--password', 'abcdefg'])": "Popen(pid=",
    # Where the insides are not what is expected, the generic form is all that is true.
    "broken(pd.DataFrame({'a': [1]}), _mgr=5)": "DataFrame(_mgr=5, ",
    "broken(httpx.Request('GET', 'http://a'), url=None)": "Request(method='GET', url=None",
    "pd.Timestamp(np.datetime64('12000-01-01'))": "<Timestamp at ",
    "pd.Timedelta(5, 'ns')": "<Timedelta at ",
    "np.timedelta64(5, 'D')": "<timedelta64 at ",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    source = SETUP + "".join(f"start(show, {each})\n" for each in VALUES | STARTS) + "ready()"
    inside, outside, _ = both_reports(tmp_path_factory.mktemp("libraries"), source)
    texts = [
        [frame["variables"]["value"] for frame in frames_named(each, "show")] for each in (inside, outside)
    ]
    return dict(zip(VALUES | STARTS, zip(*texts, strict=True), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("source", VALUES)
def test_known_types(shown, source):
    assert shown[source] == (VALUES[source],) * 2


@pytest.mark.slow
@pytest.mark.parametrize("source", STARTS)
def test_how_others_start(shown, source):
    inside, outside = shown[source]
    assert inside == outside and inside.startswith(STARTS[source]) and "abcdefg" not in inside
