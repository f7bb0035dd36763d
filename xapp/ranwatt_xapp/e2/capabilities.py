"""Works out from an E2 node's advertised RAN functions what it can report and how it can be capped."""

import re
from dataclasses import dataclass
from typing import Final, Literal, Self, TypeAlias

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import WireError, kpm
from ranwatt_xapp.e2.codec.identities import unpack_plmn
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, THROUGHPUTS, UE_NAMES

Method: TypeAlias = Literal["ccc", "rc"]

_OID: Final = re.compile(r"1\.3\.6\.1\.4\.1\.53148\.1\.([0-9]{1,3})\.2\.([234])")
"""Matches a service model's OID, and captures its version and its number. Function ids vary by release."""
_MODELS: Final = {"2": "kpm", "3": "rc", "4": "ccc"}
_METHODS: Final[tuple[Method, ...]] = ("rc", "ccc")


class UnsuitableNode(RanwattError):
    """The E2 node cannot report a cell's traffic, for example because it is a CU."""


@dataclass(frozen=True, slots=True)
class NodeCapabilities:
    """The measurements and controls of one E2 node that the xApp can use."""

    kpm: int
    """The id of the node's E2SM-KPM function."""
    node_names: tuple[str, ...]
    """The KPM measurements to ask of the node as a whole. Empty if it reports throughput only for each UE."""
    ue_names: tuple[str, ...]
    """The KPM measurements to ask for each UE. Empty if the node cannot list its UEs."""
    ids: dict[Method, int]
    """The RAN function id of each service model that can carry a PRB cap."""
    offers_prb_quota: bool
    """Whether the node's E2SM-RC function advertises the action that caps a UE's PRBs."""
    plmn: str
    nci: int | None
    """The NR cell identity of the gNB's cell 0, if the gNB's id is known."""
    names_by_number: dict[int, str]
    """The names of the KPM measurements for which the node advertises a number."""

    @classmethod
    def of(cls, node: NodeDescription) -> Self:
        """:raises UnsuitableNode: saying what the node lacks."""
        found = {}
        for function in node.functions:
            oid = _OID.fullmatch(function.oid)
            if oid and (oid[2] != "2" or int(oid[1]) >= 2):
                found[_MODELS[oid[2]]] = function
        if "kpm" not in found:
            oids = [function.oid for function in node.functions]
            raise UnsuitableNode(
                f"the node has no E2SM-KPM of version 2 or later among {str(oids)[:400]}: "
                "on srsRAN or OCUDU, set e2.e2sm_kpm_enabled"
            )
        try:
            styles = kpm.decode_function(found["kpm"].definition)
        except WireError as error:
            raise UnsuitableNode(f"the node's E2SM-KPM description is not understood: {error}") from None
        offered, ue_offered = (styles.get(style, {}).keys() for style in (kpm.NODE_STYLE, kpm.UE_STYLE))
        lists_ues = ue_offered >= set(THROUGHPUTS)
        if offered >= set(THROUGHPUTS):
            node_names = tuple(name for name in NODE_NAMES if name in offered)
            ue_names = tuple(name for name in UE_NAMES if lists_ues and name in ue_offered)
            usable = [method for method in _METHODS if method in found and (method == "ccc" or lists_ues)]
        elif lists_ues:
            # OAI and FlexRIC's agents. A PRB cap crashes OAI, and its RRU.PrbTot is a count of PRBs in some
            # releases and a percentage in others. So only throughput is read, and no control is sent.
            node_names, ue_names, usable = (), THROUGHPUTS, []
        else:
            raise UnsuitableNode(f"the node does not report {' and '.join(THROUGHPUTS)}, as a DU does")
        return cls(
            found["kpm"].id,
            node_names,
            ue_names,
            {method: found[method].id for method in usable},
            "rc" in usable and b"PRB quota" in found["rc"].definition,
            unpack_plmn(node.plmn),
            int(node.gnb_id.ljust(36, "0"), 2) if re.fullmatch("[01]{22,32}", node.gnb_id) else None,
            {number: name for style in styles.values() for name, number in style.items() if number},
        )
