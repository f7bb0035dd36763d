"""E2SM-CCC: the control that caps a slice's share of the PRBs. Its header and message are JSON."""

import json
from typing import Final

from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.codec.rc import DEDICATED_PERCENT

STRUCTURE: Final = "O-RRMPolicyRatio"


def encode_quota(nci: int, member: Slice, old_percent: int, max_percent: int) -> tuple[bytes, bytes]:
    """Return the header and message that cap a slice's PRBs in the cell with the 36-bit identity ``nci``.

    srsRAN applies the cap to both links. The control overwrites all the slice's shares, so it repeats the
    configured minimum and never exceeds the configured maximum.
    """
    plmn = {"mcc": member.plmn[:3], "mnc": member.plmn[3:]}
    snssai = {"sst": member.sst, **({} if member.sd is None else {"sd": f"{member.sd:06X}"})}

    def values(percent: int) -> object:
        return {
            "ranConfigurationStructure": {
                "resourceType": "PRB_DL",
                "rRMPolicyMemberList": [{"plmnId": plmn, "snssai": snssai}],
                "rRMPolicyMaxRatio": min(percent, member.max_percent),
                "rRMPolicyMinRatio": member.min_percent,
                "rRMPolicyDedicatedRatio": DEDICATED_PERCENT,
            }
        }

    structure = {
        "ranConfigurationStructureName": STRUCTURE,
        "oldValuesOfAttributes": values(old_percent),
        "newValuesOfAttributes": values(max_percent),
    }
    cell = {
        "cellGlobalId": {"plmnIdentity": plmn, "nRCellIdentity": f"{nci:09X}"},
        "listOfConfigurationStructures": [structure],
    }
    header = {"controlHeaderFormat": {"ricStyleType": 2}}
    message = {"controlMessageFormat": {"listOfCellsControlled": [cell]}}
    return json.dumps(header).encode(), json.dumps(message).encode()
