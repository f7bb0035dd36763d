"""The ``prometheus`` meter: watts from a query, which can read a BMC, PDU or smart plug's exporter."""

import base64
import contextlib
import json
import math
import re
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, Final
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlencode
from urllib.request import Request, urlopen

from ranwatt_agent.node.meters.promql import energy_counter, window_s
from ranwatt_agent.node.meters.sampled import InstrumentReading
from ranwatt_common.errors import InputError, RanwattError

_MAX_REPLY_BYTES: Final = 1 << 20
_COUNTER_RISES: Final = 6
"""A value that rises this many times with no fall is an energy counter. Noise does so 1 time in 5,040."""
_USE_RATE: Final = (
    "Ask for its rate: rate(COUNTER[1m]) turns joules into watts, and 3600 * rate(COUNTER[1m]) watt-hours"
)


def split_login(url: str) -> tuple[str, str | None]:
    """Return the URL without its ``USER:PASSWORD@``, and that login, or ``None`` if it has none."""
    scheme, _, rest = url.partition("://")
    login, at, place = rest.rpartition("@")
    return f"{scheme}://{place}", unquote(login) if at else None


class PrometheusQuery:
    """Reads the power from a Prometheus server, with a PromQL ``query`` that gives one value in watts.

    :param url: the server's address. A login in it is sent by HTTP basic authentication.
    :raises InputError: if the query names an energy counter, and does not take its rate.
    """

    def __init__(self, url: str, query: str, timeout_s: float = 2.0) -> None:
        if name := energy_counter(query):
            raise InputError(f"{name} is an energy counter, and the query must give watts. {_USE_RATE}")
        self._url, self._login = split_login(url.rstrip("/"))
        self._query, self._timeout_s, self._window_s = query, timeout_s, window_s(query)
        self._latest, self._rises = math.nan, 0
        self._is_gauge = re.search(r"\b(i?rate|deriv)\s*\(", query) is not None

    def sample(self) -> InstrumentReading:
        """Return the query's watts, with the age of the last scrape if the query is a plain series."""
        now_s, power_w = self._ask(query=self._query)
        self._refuse_a_counter(power_w)
        try:
            _, scraped_s = self._ask(query=f"timestamp({self._query}\n)", time=now_s)
        except RanwattError:  # A scalar has no timestamp.
            scraped_s = now_s
        return InstrumentReading(power_w, now_s - scraped_s if scraped_s < now_s else None, self._window_s)

    def series(self, selector: str) -> list[dict[str, str]]:
        """Return the labels of each series that the server has for ``selector``."""
        with self._reading_reply():
            return [dict(each["metric"]) for each in self._data(query=selector)["result"]]

    def close(self) -> None:
        pass

    def _refuse_a_counter(self, value: float) -> None:
        if value < self._latest:  # After many rises, a fall may be a counter's reset, so the test restarts.
            self._is_gauge |= self._rises < _COUNTER_RISES
            self._rises = 0
        self._rises += value > self._latest
        self._latest = value
        if self._rises >= _COUNTER_RISES and not self._is_gauge:
            raise RanwattError(
                f"the query's value only ever rises, so it is an energy counter and not watts. {_USE_RATE}"
            )

    def _ask(self, **parameters: str | float) -> tuple[float, float]:
        """Run an instant query. Return its time in Unix seconds by the server's clock, and its value."""
        with self._reading_reply():
            data = self._data(**parameters)
            result = data["result"]
            if data["resultType"] != "scalar":
                if len(result) != 1:
                    raise RanwattError(f"the query must give one series, and gives {len(result)}")
                result = result[0]["value"]
            return float(result[0]), float(result[1])

    @contextlib.contextmanager
    def _reading_reply(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, HTTPException):
            raise RanwattError(
                f"the reply from {self._url} is not one value from Prometheus's query API"
            ) from None

    def _data(self, **parameters: str | float) -> Any:
        request = Request(f"{self._url}/api/v1/query?{urlencode(parameters)}")
        if self._login is not None:  # A redirect could lead to another host, so it does not get the login.
            token = base64.b64encode(self._login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            with urlopen(request, timeout=self._timeout_s) as response:
                return json.loads(response.read(_MAX_REPLY_BYTES))["data"]
        except HTTPError as refusal:
            with refusal:
                raise RanwattError(self._explain(refusal)) from None
        except URLError as error:
            raise RanwattError(f"cannot reach Prometheus at {self._url}: {error.reason}") from None

    def _explain(self, refusal: HTTPError) -> str:
        answer = f"{self._url} answered with HTTP status {refusal.code} {refusal.reason}".rstrip()
        if refusal.code == HTTPStatus.UNAUTHORIZED:
            if self._login is not None:
                return f"{answer}: it refuses the login in `url`"
            return f"{answer}: it asks for a login, so write `url` as http(s)://USER:PASSWORD@HOST:PORT"
        try:
            reply = json.loads(refusal.read(_MAX_REPLY_BYTES))
            return f"Prometheus refused the query: {reply['error']}" if "errorType" in reply else answer
        except (ValueError, LookupError, TypeError):
            return answer
