"""Watts from a Prometheus query, which covers BMCs, PDUs and smart plugs through their exporters."""

import json
from http.client import HTTPException
from typing import Final
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from ranwatt_common.errors import RanwattError

_MAX_REPLY_BYTES: Final = 1 << 20


class PrometheusQuery:
    """An :class:`~ranwatt_agent.power.sampled.Instrument`, whose ``query`` gives one value in watts."""

    def __init__(self, url: str, query: str, timeout_s: float = 2.0) -> None:
        self._url = f"{url.rstrip('/')}/api/v1/query?{urlencode({'query': query})}"
        self._timeout_s = timeout_s

    def sample_w(self) -> float:
        try:
            try:
                response = urlopen(self._url, timeout=self._timeout_s)
            except HTTPError as refusal:
                response = refusal  # Its body says what is wrong with the query.
            with response:
                reply = json.loads(response.read(_MAX_REPLY_BYTES))
            if reply["status"] != "success":
                raise RanwattError(f"Prometheus refused the query: {reply['error']}")
            result = reply["data"]["result"]
            if reply["data"]["resultType"] == "scalar":
                return float(result[1])
            if len(result) != 1:
                raise RanwattError(f"the query must give one series, and gives {len(result)}")
            return float(result[0]["value"][1])
        except (ValueError, LookupError, TypeError, HTTPException):
            raise RanwattError("the reply is not one value from Prometheus's query API") from None

    def close(self) -> None:
        pass
