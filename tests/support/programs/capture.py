"""Watches this network's pods until its input ends.

It then prints three counts: packets that held a marker, bytes seen, and packets missed.
"""

import select
import socket
import struct
import sys

EVERY_PROTOCOL = socket.htons(3)
SOL_PACKET, PACKET_STATISTICS, PACKET_FANOUT, ROUND_ROBIN = 263, 6, 18, 1

# One socket holds only three large packets, and an unprivileged user cannot raise that.
taps = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW, EVERY_PROTOCOL) for _ in range(128)]
for tap in taps:
    tap.setsockopt(SOL_PACKET, PACKET_FANOUT, ROUND_ROBIN << 16 | 1)


def newly_missed():
    counts = (tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8) for tap in taps)
    return sum(struct.unpack("II", each)[1] for each in counts)


marker, marked, total = sys.argv[1].encode(), 0, 0
newly_missed()
print("capturing", flush=True)
while ready := set(select.select([*taps, sys.stdin], [], [])[0]) - {sys.stdin}:
    for tap in ready:
        packet, (interface, *_) = tap.recvfrom(1 << 17)
        if interface.startswith("veth"):
            total += len(packet)
            marked += marker in packet
print(marked, total, newly_missed())
