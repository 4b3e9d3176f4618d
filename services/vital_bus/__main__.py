from vital.wire.service import run_service
from vital_bus.proxy import serve

run_service("bus", serve)
