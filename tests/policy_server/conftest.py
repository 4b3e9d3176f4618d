"""One policy server for these tests, on a workspace that is put back as it was before each."""

import shutil
from types import SimpleNamespace

import pytest

from stack_tools import eventually, new_stack, running
from vital.store.workspace import Workspace
from vital.wire.policy_client import PolicyClient


@pytest.fixture(scope="session")
def policy_process(tmp_path_factory):
    stack, home = new_stack(), tmp_path_factory.mktemp("policy home ü")
    with running(stack, home, "policy") as process, PolicyClient(stack) as client:
        eventually(client.policies)
        yield SimpleNamespace(stack=stack, workspace=Workspace(home), process=process, client=client)


@pytest.fixture
def server(policy_process, trained):
    for folder in ("current", "policies", "datasets"):
        shutil.rmtree(policy_process.workspace.root / folder, ignore_errors=True)
        shutil.copytree(trained.root / folder, policy_process.workspace.root / folder)
    yield policy_process
    policy_process.client.policies()  # Whatever it was sent, it is still up.


@pytest.fixture
def client(server):
    return server.client
