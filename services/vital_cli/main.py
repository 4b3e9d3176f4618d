"""The entry point: parse, run one command, and print its result or one message."""

import json
import signal
import sys
from collections.abc import Sequence
from functools import partial

from vital.errors import VitalError
from vital_cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Imported here, so that --help and a mistyped option wait for nothing.
        from vital_cli import commands, text

        name = f"tasks_{args.action or 'list'}" if args.command == "tasks" else args.command
        result = (getattr(args, "run", None) or commands.COMMANDS[name])(args)
        in_words = getattr(args, "in_words", None) or partial(text.describe, name)
        print(json.dumps(result) if args.json else in_words(result), flush=True)
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone; there is nothing left to flush.
        return 141
    except (VitalError, OSError) as error:
        of_a_file = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print(f"vital: {of_a_file or error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("vital: interrupted; finished work is kept, and the same command goes on from there", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
