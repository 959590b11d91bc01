"""Counts, until its input ends, this network's packets to or from a pod that hold a marker."""

import select
import socket
import sys

EVERY_PROTOCOL = socket.htons(3)
marker, marked, total = sys.argv[1].encode(), 0, 0
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, EVERY_PROTOCOL) as tap:
    print("capturing", flush=True)
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        packet, (interface, *_) = tap.recvfrom(1 << 17)
        if interface.startswith("veth"):
            total += len(packet)
            marked += marker in packet
print(marked, total)
