"""Our own Turns a second, with the CPU that each kind of process spends on a Turn."""

import argparse
import json

import uvloop

from bench.harness import conversation_with, drive, serve

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", type=int, nargs="*", default=[1, 64, 256])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--agent", default="tool-turn")
    parser.add_argument("--placement", default="elastic")
    options = parser.parse_args()
    with serve("app.py", "--placement", options.placement) as server:
        conversation = conversation_with(server.url, options.agent)
        for clients in options.clients:
            run = drive(conversation, clients, options.seconds, server.developer_token, processes=server.processes)
            print(json.dumps(uvloop.run(run)), flush=True)
