"""The commands against a real trainer, Redis and workers, and what cancelling, crashes and lost workers cost."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import psutil
import pytest
from redis import RedisError

from stack_tools import environment, eventually, new_stack, running
from vital.wire.catalog_client import open_redis
from vital.wire.rpc import StatusError
from vital.wire.stack import Stack
from vital.wire.trainer_client import TrainerClient
from vital.workflows.tasks import open_task
from vital_trainer.servicer import MOST_WATCHERS

MAIN = "import sys; from vital_cli.main import main; sys.exit(main())"
PATIENCE_S = 180
RAY = ("NodeManagerService/GetSystemConfig", "ObjectManagerService/Pull", "CoreWorkerService/NumPendingTasks")
Code = grpc.StatusCode


class Rig:
    """A stack whose services can be killed and started again."""

    def __init__(self, home, temp, held):
        self.stack, self.home, self._temp, self._held, self.services = new_stack(), home, temp, held, {}
        self.client = held.enter_context(TrainerClient(self.stack))

    def start(self, name):
        """`validate 2` is a second worker of that kind."""
        kind = name.split()[0]
        service = ("workers", kind) if kind in ("augment", "validate") else (kind,)
        home = self.home if kind == "trainer" else self.home / "nowhere"
        started = running(self.stack, home, *service, VITAL_WORKERS=1, TMPDIR=self._temp)
        self.services[name] = self._held.enter_context(started)

    def family(self, name):
        return [top := psutil.Process(self.services[name].pid), *top.children(recursive=True)]

    def kill(self, name):
        """With all that it started, as when a container is killed."""
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.services.pop(name).wait()

    def runs(self, name, words):
        with suppress(psutil.NoSuchProcess):
            return any(words in " ".join(process.cmdline()) for process in self.family(name))

    def job(self, item):
        return next(job for job in self.client.jobs() if job["id"] == item)

    def await_progress(self, item, words):
        eventually(lambda: (self.job(item)["progress"] or "").startswith(words), PATIENCE_S)

    def chunks(self):
        return {path: path.stat().st_mtime_ns for path in self.home.glob("datasets/*/chunk-*")}

    @contextmanager
    def command(self, *args):
        variables = environment(self.stack, self.home.with_name("client"), VITAL_HOST=self.stack.host)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        main = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {MAIN}"
        with subprocess.Popen([sys.executable, "-c", main, *map(str, args), "--json"], env=variables, **pipes) as run:
            try:
                yield run
            finally:
                run.kill()


@pytest.fixture(scope="module")
def rig(made, tmp_path_factory):
    home = shutil.copytree(made.root, tmp_path_factory.mktemp("stack") / "its workspace")
    with tempfile.TemporaryDirectory(dir="/tmp") as temp, ExitStack() as held:
        rig = Rig(home, temp, held)
        for name in ("augment", "validate", "trainer", "redis"):
            rig.start(name)
        eventually(lambda: len(rig.client.workers()) == 2, PATIENCE_S)
        yield rig


@pytest.fixture
def connected(rig):
    """Inside this, the user's commands go to the stack."""

    @contextmanager
    def connection():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VITAL_HOST", rig.stack.host)
            patch.setenv("VITAL_PORT", str(rig.stack.first_port))
            patch.setenv("VITAL_SECRET", rig.stack.secret)
            yield

    return connection


def read_until(process, words):
    while words not in (line := process.stderr.readline()):
        assert line, "the command ended first"


def test_commands_give_the_same_in_the_stack_as_here(user, made, rig, connected):
    episode, policy = made.record["episodes"][0], made.train["policy"]
    task = user.task_file(("spread: 0.2", "spread: 0.19"))
    commands = [
        ("list", "episodes", "--task", task),
        ("show", episode),
        ("relabel", episode, "--outcome", "too slow"),
        ("list", "--outcome", "failure", "--origin", "scripted"),
        ("relabel", episode, "--outcome", "success"),
        ("name", policy, "première"),
        ("promote", "première"),
        ("rollback", "stacking"),
        ("remove", "../current/stacking.json"),
        ("generate", "cups", "--episodes", 10),
        made.command,
    ]

    def outcomes(root):
        told = [(*user.run(*command, "--json"), user.said) for command in commands]
        in_json = json.dumps(str(root))[1:-1]
        return [(status, output.replace(in_json, ""), said.replace(str(root), "")) for status, output, said in told]

    here, evaluated = outcomes(user.root), user.json("eval", task, "--trials", 1)
    assert [status for status, _, _ in here] == [0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 0]
    shutil.rmtree(user.root)
    with connected():
        assert outcomes(rig.home) == here
        there = user.json("eval", task, "--trials", 1)
        assert "had other objects, regions or another goal" in user.said
        assert "evaluate   : 100%" in user.said
        assert user.json("show", Path(there["report"]).stem)["path"] == there["report"]
        assert "Success  " in user.text("jobs", "watch", user.json("jobs")["jobs"][-1]["id"])
    assert there | {"report": "", "seconds": 0} == evaluated | {"report": "", "seconds": 0}
    fetched = Path(there["report"])
    assert fetched.parent == user.root / "fetched"
    assert fetched.read_bytes() == (rig.home / "reports" / Path(evaluated["report"]).name).read_bytes()


def test_a_jobs_processes_want_the_token_and_end_with_it(user, rig, connected):
    with connected():
        job = user.json("eval", "stacking", "--trials", 1000, "--detach")["job"]
        eventually(lambda: rig.runs("validate", "ray::_run_batch"), PATIENCE_S)
        listening = [socket for process in rig.family("validate") for socket in process.net_connections()]
        ports = {socket.laddr.port for socket in listening if socket.status == psutil.CONN_LISTEN}
        answers = {port: {status_without_token(rig.stack.host, port, method) for method in RAY} for port in ports}
        user.json("jobs", "cancel", job)
    assert len(ports) == len(RAY)
    assert all(found == {Code.UNAUTHENTICATED, Code.UNIMPLEMENTED} for found in answers.values()), answers
    with connected():
        user.json("eval", "stacking", "--trials", 1)
    eventually(lambda: not rig.runs("validate", "ray::"), PATIENCE_S)


def status_without_token(host, port, method):
    with grpc.insecure_channel(f"{host}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(f"/ray.rpc.{method}")(b"", timeout=30)
        except grpc.RpcError as error:
            return error.code()
    return Code.OK


def test_bad_requests_get_their_status_and_leave_the_trainer_up(rig, tmp_path):
    client, task = rig.client, json.loads(open_task("stacking").text)
    (private := tmp_path / "private.yaml").write_text("a_private_key: 1")
    flat = {"file": "x", "pieces": [[[0, 0, 0], [1, 0, 0]]]}

    def generate(**changes):
        fields = {"task": json.dumps(task), "episodes": 10, "seed": 0, "audit": 1} | changes
        return lambda: client.submit("generate", json.dumps(fields))

    def with_can(can):
        objects = task["objects"] | {"can_a": task["objects"]["can_a"] | {"object": can}}
        return generate(task=json.dumps(task | {"objects": objects}))

    def with_mesh(mesh):
        return with_can(task["objects"]["can_a"]["object"] | {"parts": [{"mesh": mesh}]})

    def raw(method, data):
        return lambda: client.call(client.channel.unary_unary(f"/vital.v1.Trainer/{method}"), data)

    before = client.jobs()
    for call, code, words in [
        (generate(episodes=0), Code.INVALID_ARGUMENT, "episodes: Input should be greater"),
        (generate(seed=float("nan")), Code.INVALID_ARGUMENT, "seed"),
        (generate(speed=1), Code.INVALID_ARGUMENT, "speed"),
        (generate(task="stacking"), Code.INVALID_ARGUMENT, "task: Invalid JSON"),
        (generate(task=json.dumps(task | {"name": "../up"})), Code.INVALID_ARGUMENT, "cannot be a name"),
        (generate(task=json.dumps(task | {"cell": str(private)})), Code.INVALID_ARGUMENT, "names a file"),
        (with_can(str(private)), Code.INVALID_ARGUMENT, "names a file"),
        (with_mesh({"file": str(private)}), Code.INVALID_ARGUMENT, "names a file"),
        (with_mesh(flat), Code.INVALID_ARGUMENT, "task: "),
        (generate(task=" " * 5 * 2**20), Code.RESOURCE_EXHAUSTED, ""),
        (lambda: client.ask("lst", "{}"), Code.INVALID_ARGUMENT, "did you mean 'list'"),
        (lambda: client.ask("list", "[" * 10_000), Code.INVALID_ARGUMENT, "Invalid JSON"),
        (lambda: client.submit("list", "{}"), Code.INVALID_ARGUMENT, "not a job"),
        (lambda: client.cancel("../current/stacking"), Code.NOT_FOUND, "unknown job"),
        (lambda: list(client.watch("")), Code.NOT_FOUND, "unknown job"),
        (lambda: client.report("../current/stacking.json"), Code.NOT_FOUND, "unknown report"),
        (raw("Submit", b"\xff\xff\xff"), Code.INVALID_ARGUMENT, "not a request"),
        (raw("Launch", b""), Code.UNIMPLEMENTED, ""),
        (TrainerClient(Stack("wrong", first_port=rig.stack.first_port)).jobs, Code.UNAUTHENTICATED, "secret"),
    ]:
        with pytest.raises(StatusError, match=words or None) as refusal:
            call()
        assert refusal.value.code == code, refusal.value
    assert client.jobs() == before
    client.require_healthy()


def test_a_worker_with_another_secret_is_turned_away(rig):
    variables = environment(rig.stack, rig.home / "nowhere", VITAL_SECRET="wrong")
    command = [sys.executable, "-m", "vital_workers", "validate"]
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as worker:
        said = worker.stderr.readline()
        worker.terminate()
    assert "give the worker the stack's secret" in json.loads(said)["cause"]
    assert len(rig.client.workers()) == 2


def test_ctrl_c_cancels_a_command_but_not_a_job_that_is_only_watched(user, made, rig, connected):
    before = rig.home.joinpath("current", "stacking.json").read_bytes()
    with rig.command("train", "stacking", "--model", "lstm", "--epochs", 10_000) as training, connected():
        read_until(training, "in the stack")
        (process,) = [process for process in rig.family("trainer") if "vital_trainer.job" in process.cmdline()]
        process.suspend()  # or it could finish first
        job = user.json("jobs")["jobs"][-1]["id"]
        queued = [user.json(*made.command, "--detach")["job"] for _ in range(3)]
        assert user.json("jobs", "cancel", queued[1]) == {"cancelled": queued[1]}
        assert user.json("jobs", "resume", queued[1], "--detach") == {"job": queued[1]}
        assert [row["id"] for row in user.json("jobs")["jobs"][-3:]] == [queued[0], queued[2], queued[1]]
        assert "cannot be removed" in user.refused("jobs", "remove", queued[0])

        watchers = [rig.client.watch(queued[1]) for _ in range(MOST_WATCHERS - 1)]
        assert {next(watcher).ahead for watcher in watchers} == {3}
        assert "are watching jobs already" in user.refused("jobs", "watch", job)
        for watcher in watchers:
            watcher.close()

        with rig.command("jobs", "watch", job) as watching:
            read_until(watching, "in the stack")
            watching.send_signal(signal.SIGINT)
            assert f"{job} goes on" in watching.communicate(timeout=PATIENCE_S)[1]
        assert (watching.returncode, rig.job(job)["state"]) == (130, "running")
        training.send_signal(signal.SIGINT)
        assert f"{job} is cancelled" in training.communicate(timeout=PATIENCE_S)[1]
        assert (training.returncode, rig.job(job)["state"]) == (130, "cancelled")

        assert user.json("jobs", "watch", queued[1]) == made.generate
        assert {rig.job(item)["state"] for item in queued} == {"done"}
        assert "is done, so it cannot be resumed" in user.refused("jobs", "resume", queued[0])
        assert user.json("jobs", "remove", job) == {"removed": [job]}
        assert "unknown job" in user.refused("jobs", "watch", job)
    assert rig.home.joinpath("current", "stacking.json").read_bytes() == before
    assert not rig.runs("trainer", "vital_trainer.job")
    assert not any("libtorch" in mapped.path for process in rig.family("trainer") for mapped in process.memory_maps())


def test_a_job_outlives_its_workers_redis_the_head_and_the_trainer(user, made, rig, connected):
    command = ("generate", "stacking", "--episodes", 550, "--audit", 1, "--seed", 7)
    undisturbed, before = user.json(*command), rig.chunks()
    with connected():
        job = user.json(*command, "--detach")["job"]
        eventually(lambda: len(rig.chunks()) > len(before), PATIENCE_S)
        rig.kill("validate")
        rig.await_progress(job, "waiting for validate workers")
        kept = rig.chunks()

        user.json("jobs", "cancel", job)
        episodes = rig.home / "episodes"  # A demonstration that comes later is no part of this job.
        shutil.copy(episodes / f"{made.record['episodes'][0]}.mcap", episodes / "stacking-e000000000.mcap")
        rig.kill("redis")
        user.json("jobs", "resume", job, "--detach")
        assert len(user.json("list", "episodes")["episodes"]) == 3
        rig.start("redis")
        eventually(lambda: redis_keys(rig) >= {"vital:1:jobs:with:queue", "vital:1:episodes:rows"})

    with rig.command("jobs", "watch", job) as watching:
        read_until(watching, "No validate worker has joined")
        orphans = rig.family("trainer")[1:]
        rig.services["trainer"].kill()
        read_until(watching, "Lost the trainer")
        eventually(lambda: not any(map(lives, orphans)))
        rig.start("trainer")
        read_until(watching, "was cut off, and goes on")

        rig.services["trainer"].terminate()
        assert rig.services["trainer"].wait(PATIENCE_S) == 0
        rig.start("trainer")
        read_until(watching, "was cut off, and goes on")

        next(process for process in rig.family("trainer") if process.name() == "gcs_server").kill()
        read_until(watching, "was cut off, and goes on")
        eventually(lambda: [worker["kind"] for worker in rig.client.workers()] == ["augment"], PATIENCE_S)

        rig.start("validate 2")
        eventually(lambda: rig.runs("validate 2", "ray::validate_chunk"), PATIENCE_S)
        rig.kill("validate 2")
        rig.kill("augment")
        rig.start("augment")
        rig.start("validate")
        output, errors = watching.communicate(timeout=PATIENCE_S)
    assert watching.returncode == 0, errors
    assert json.loads(output) == undisturbed
    assert kept.items() < rig.chunks().items()
    assert not (rig.home / "nowhere").exists()
    (episodes / "stacking-e000000000.mcap").unlink()


def redis_keys(rig):
    with suppress(RedisError), open_redis(rig.stack) as redis:
        return set(redis.keys())
    return set()


def lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
