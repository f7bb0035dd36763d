"""What an E2 node can do, by the RAN functions that it advertises."""

import re
from dataclasses import dataclass
from typing import Final, Literal, Self, TypeAlias

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, THROUGHPUTS, UE_NAMES
from ranwatt_xapp.e2.osc.platform import NodeInfo, RanFunction

Method: TypeAlias = Literal["ccc", "rc"]

_OID: Final = re.compile(r"1\.3\.6\.1\.4\.1\.53148\.1\.([0-9]{1,3})\.2\.([234])")
"""The service model's version, then its number. The ids of functions have changed between releases."""
_MODELS: Final = {"2": "kpm", "3": "rc", "4": "ccc"}
_METHODS: Final[tuple[Method, ...]] = ("rc", "ccc")


class Unsuitable(RanwattError):
    """The node cannot report on a cell, as is the case with a CU."""


@dataclass(frozen=True, slots=True)
class Functions:
    kpm: int
    node_names: tuple[str, ...]
    """The measurements that are both wanted and offered."""
    ue_names: tuple[str, ...]
    """The same for each UE. None are, if the node cannot list its UEs."""
    ids: dict[Method, int]
    """Of the functions that can carry a control."""
    offers_prb_quota: bool
    """Whether RC's definition names the action that caps a UE."""
    plmn: str
    nci: int | None
    """Of the gNB's cell 0."""

    @classmethod
    def of(cls, info: NodeInfo) -> Self:
        """:raises Unsuitable: saying what the node lacks."""
        found = {}
        for function in info.gnb.ran_functions:
            oid = _OID.fullmatch(function.ran_function_oid)
            if oid and (oid[2] != "2" or int(oid[1]) >= 2):
                found[_MODELS[oid[2]]] = function
        if "kpm" not in found:
            oids = [function.ran_function_oid for function in info.gnb.ran_functions]
            raise Unsuitable(
                f"it has no E2SM-KPM of version 2 or later among {str(oids)[:400]}: set e2.e2sm_kpm_enabled"
            )
        try:
            styles = kpm.decode_function(_definition(found["kpm"]))
        except ValueError as error:
            raise Unsuitable(f"its E2SM-KPM is not understood: {error}") from None
        names = styles.get(kpm.NODE_STYLE, frozenset())
        if not names.issuperset(THROUGHPUTS):
            raise Unsuitable(f"it does not report {' and '.join(THROUGHPUTS)}, as a DU does")
        ue_names = styles.get(kpm.UE_STYLE, frozenset())
        lists_ues = ue_names.issuperset(THROUGHPUTS)
        usable = [method for method in _METHODS if method in found and (method == "ccc" or lists_ues)]
        gnb_bits = info.global_nb_id.nb_id
        return cls(
            found["kpm"].ran_function_id,
            tuple(name for name in NODE_NAMES if name in names),
            tuple(name for name in UE_NAMES if lists_ues and name in ue_names),
            {method: found[method].ran_function_id for method in usable},
            "rc" in usable and b"PRB quota" in _definition(found["rc"]),
            _plmn(info.global_nb_id.plmn_id),
            int(gnb_bits.ljust(36, "0"), 2) if re.fullmatch("[01]{22,32}", gnb_bits) else None,
        )


def _definition(function: RanFunction) -> bytes:
    try:
        return bytes.fromhex(function.ran_function_definition)
    except ValueError:
        return b""


def _plmn(packed: str) -> str:
    """Unpack ``00F110`` to ``00101``. That, the test network, also stands in for one that is unreadable."""
    digits = "".join(packed[index] for index in (1, 0, 3, 5, 4, 2)).rstrip("fF") if len(packed) == 6 else ""
    return digits if re.fullmatch("[0-9]{5,6}", digits) else "00101"
