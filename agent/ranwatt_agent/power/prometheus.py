"""Watts from a Prometheus query, which covers BMCs, PDUs and smart plugs through their exporters."""

import json
from http.client import HTTPException
from typing import Final
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from ranwatt_agent.power.sampled import Sample
from ranwatt_common.errors import RanwattError

_MAX_REPLY_BYTES: Final = 1 << 20


class PrometheusQuery:
    """An :class:`~ranwatt_agent.power.sampled.Instrument`, whose ``query`` gives one value in watts."""

    def __init__(self, url: str, query: str, timeout_s: float = 2.0) -> None:
        self._url, self._query, self._timeout_s = f"{url.rstrip('/')}/api/v1/query", query, timeout_s

    def sample(self) -> Sample:
        """``timestamp`` gives the scrape's time for a plain series, and the query's own for an expression."""
        now_s, power_w = self._ask(query=self._query)
        try:
            _, scraped_s = self._ask(query=f"timestamp({self._query}\n)", time=now_s)
        except RanwattError:  # A scalar has no timestamp.
            return Sample(power_w)
        return Sample(power_w, now_s - scraped_s if scraped_s < now_s else None)

    def _ask(self, **parameters: str | float) -> tuple[float, float]:
        """Return the time of the query by the server's clock, and its value."""
        try:
            try:
                response = urlopen(f"{self._url}?{urlencode(parameters)}", timeout=self._timeout_s)
            except HTTPError as refusal:
                response = refusal  # Its body says what is wrong with the query.
            with response:
                reply = json.loads(response.read(_MAX_REPLY_BYTES))
            if reply["status"] != "success":
                raise RanwattError(f"Prometheus refused the query: {reply['error']}")
            result = reply["data"]["result"]
            if reply["data"]["resultType"] != "scalar":
                if len(result) != 1:
                    raise RanwattError(f"the query must give one series, and gives {len(result)}")
                result = result[0]["value"]
            return float(result[0]), float(result[1])
        except (ValueError, LookupError, TypeError, HTTPException):
            raise RanwattError("the reply is not one value from Prometheus's query API") from None

    def close(self) -> None:
        pass
