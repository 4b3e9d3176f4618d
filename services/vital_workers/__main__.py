"""`python -m vital_workers augment|validate`"""

import argparse
from functools import partial

from vital.generate.nodes import KINDS
from vital.wire.service import run_service
from vital_workers.worker import Membership, serve

parser = argparse.ArgumentParser("python -m vital_workers", description="Join the trainer's Ray head.")
parser.add_argument("kind", choices=KINDS)
kind, membership = parser.parse_args().kind, Membership()
run_service(kind, partial(serve, kind, membership), make_secret=False, check=membership.require)
