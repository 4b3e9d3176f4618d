PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEER_INSTALLED := .venv-peer/.installed
EXTRAS = $(shell $(BIN)/python -c 'import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")')

.PHONY: install proto demo test test-stack bench bench-stack bench-success bench-gap

install: $(INSTALLED)

proto: install
	$(BIN)/python -m grpc_tools.protoc -I proto --python_out shared --grpc_python_out shared \
		--plugin $(BIN)/protoc-gen-mypy --mypy_out shared --plugin $(BIN)/protoc-gen-mypy_grpc --mypy_grpc_out shared \
		proto/vital/wire/v1/*.proto

demo: install
	$(BIN)/vital learn stacking

test: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs Docker. COMPOSE_UP=--no-build takes the image vital-robotics-test as it is.
test-stack: install
	$(BIN)/pytest tests/stack/scenario.py::test_on_containers

bench: install $(PEER_INSTALLED)
	$(BIN)/python tests/benchmarks/speed.py

bench-stack: install
	status=0; for name in idle streams serving catalog; do $(BIN)/python tests/benchmarks/$$name.py || status=1; done; exit $$status

bench-success: install
	$(BIN)/python tests/benchmarks/success.py

bench-gap: install
	$(BIN)/python tests/benchmarks/gap.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

# robosuite needs NumPy 1, so it has an environment of its own.
$(PEER_INSTALLED):
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install robosuite==1.5.2 mujoco==3.3.0 numpy==1.26.4
	touch $@
