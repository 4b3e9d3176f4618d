"""Commands that start, find and inspect a stack. Each imports what it needs, so that `--help` stays quick."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

SERVICES = ("policy", "trainer", "robot", "runner", "recorder", "bus", "redis", "augment", "validate")

_WORKERS = range(65)

Result = dict[str, Any]


def add(command: Callable[..., ArgumentParser]) -> None:
    """Each parser sets the default `run`, and may set `in_words`."""
    from vital_cli.arguments import _whole

    up = command("up", "run the whole stack as processes of this machine, until Ctrl-C")
    for kind in ("augment", "validate"):
        up.add_argument(f"--{kind}", type=_whole(_WORKERS), default=1, metavar="N", help="workers (default: 1)")
    up.set_defaults(run=_up, in_words=lambda _: "The stack has stopped; commands run locally again.")

    serve = command("serve", "run one service, or one more worker, until Ctrl-C")
    names = f"{', '.join(SERVICES)} (default: policy)"
    serve.add_argument("service", nargs="?", choices=SERVICES, default="policy", metavar="NAME", help=names)
    serve.set_defaults(run=_serve, in_words=lambda result: f"The {result['stopped']} service has stopped.")
    for parser in (up, serve):
        parser.add_argument("--port", metavar="PORT", help="the first of the stack's ports (default: 7450)")

    connect = command("connect", "send this workspace's commands to a running stack")
    connect.add_argument(
        "address",
        nargs="?",
        metavar="HOST[:PORT]",
        help="with its secret on standard input or in VITAL_SECRET (default: this folder's Compose project)",
    )
    connect.set_defaults(
        run=_connect, in_words="Commands now go to the stack at {host}:{port}, until `vital disconnect`.".format_map
    )
    command("disconnect", "forget the stack of `vital connect`").set_defaults(run=_disconnect, in_words=_disconnected)
    command("secret", "print the stack's secret").set_defaults(run=_secret, in_words="{secret}".format_map)
    status = command("status", "show the stack's services, topics, workers and jobs")
    status.set_defaults(run=_status, in_words=_status_in_words)


def _up(args: Namespace) -> Result:
    from vital_cli.up import up

    up(args.port, args.augment, args.validate)
    return {"stopped": "stack"}


def _serve(args: Namespace) -> Result:
    from vital_cli.up import serve

    serve(args.service, args.port)
    return {"stopped": args.service}


def _connect(args: Namespace) -> Result:
    from vital_cli.connect import connect

    return connect(args.address)


def _disconnect(_: Namespace) -> Result:
    from vital.wire import connected

    return {"disconnected": connected.disconnect(), "still_chosen_by": connected.find_stack()[1] or None}


def _disconnected(result: Result) -> str:
    chooser = result["still_chosen_by"]
    done = "Disconnected." if result["disconnected"] else "There was no connection to forget."
    return f"{done} " + (f"Commands still go to the stack of {chooser}." if chooser else "Commands run locally.")


def _secret(_: Namespace) -> Result:
    from vital.wire.connected import connected_stack
    from vital.wire.stack import Stack

    return {"secret": (connected_stack() or Stack.from_environment()).secret}


def _status(_: Namespace) -> Result:
    from vital_cli.status import status

    return status()


def _status_in_words(result: Result) -> str:
    from vital_cli.status_text import describe

    return describe(result)
