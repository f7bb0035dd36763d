"""Builds JSON metrics records as srsenb and the gNB write them."""

import json

from ranwatt_agent.node.stations.saved import decode_reports


def decoded(*messages, **options):
    return list(decode_reports([f"{json.dumps(message)}\n".encode() for message in messages], **options))


def enb_record(at_s, *ues, pci=1):
    cell = {"pci": pci, "ue_list": [{"ue_container": ue} for ue in ues]}
    return {"type": "metrics", "timestamp": at_s, "cell_list": [{"cell_container": cell}]}


def enb_ue(rnti=70, total=0, buffered=0, latency=0.0, **fields):
    bearer = {"bearer_id": 3, "dl_total_bytes": total, "dl_buffered_bytes": buffered, "dl_latency": latency}
    zeros = dict.fromkeys(
        ["dl_mcs", "dl_bitrate", "dl_bler", "ul_snr", "ul_mcs", "ul_bitrate", "ul_bler", "ul_bsr"], 0
    )
    return zeros | {"ue_rnti": rnti, "dl_cqi": 10.0, "bearer_list": [{"bearer_container": bearer}]} | fields


def gnb_cells(at_s, *ues):
    return {"timestamp": at_s, "cells": [{"cell_metrics": {"pci": 1}, "ue_list": list(ues)}]}


def gnb_ue(ue=0, **fields):
    return {
        "ue": ue,
        "rnti": 17921 + ue,
        "cqi": 12,
        "dl_brate": 0,
        "ul_brate": 0,
        "dl_bs": 0,
        "bsr": 0,
    } | fields
