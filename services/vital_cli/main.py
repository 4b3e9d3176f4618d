"""The entry point: parse, run one command, and print its result or one message."""

import json
import signal
import sys
from collections.abc import Sequence
from functools import partial

from vital.errors import VitalError, in_one_line
from vital_cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Imported here, so that --help and a mistyped option wait for nothing.
        from vital_cli import commands, text

        name = f"tasks_{args.action or 'list'}" if args.command == "tasks" else args.command
        result = args.run(args) if "run" in args else commands.run(name, args)
        in_words = getattr(args, "in_words", None) or partial(text.describe, getattr(args, "shown_as", name))
        print(json.dumps(result) if args.json else in_words(result), flush=True)
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone; there is nothing left to flush.
        return 141
    except (VitalError, OSError) as error:
        print(f"vital: {in_one_line(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interruption:
        outcome = str(interruption) or "finished work is kept, and the same command goes on from there"
        print(f"vital: interrupted; {outcome}", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
