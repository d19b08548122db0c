"""A collector for Binance-style book tickers, one JSON object on each line of standard input.

your-websocket-client | python collector.py mqtt://127.0.0.1:1883
"""

import json
import sys

import streamguard as sg

with sg.Publisher(sys.argv[1], source="binance-1") as publisher:
    for line in sys.stdin:
        if line.strip() == "reconnected":
            publisher.gap()  # The feed dropped, so the labels that span this point are censored.
        else:
            book = json.loads(line)
            publisher.quote(book["s"], book["b"], book["a"], book["B"], book["A"])
