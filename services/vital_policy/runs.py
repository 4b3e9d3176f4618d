"""`Act`: one step of the executor. All that a run needs travels in its signed memory; the server keeps none of it."""

import hmac
import math

import msgspec
import numpy as np

from vital.arm import gripper, kinematics
from vital.arm.timing import TICK
from vital.control.intent import Intent
from vital.control.memory import Memory
from vital.errors import VitalError
from vital.geometry.poses import from_pose
from vital.wire.v1 import policy_pb2 as pb
from vital.world.state import Command, Observation
from vital.world.task import Task
from vital_policy.fields import EVENTS, not_found, pose_message, read_poses
from vital_policy.served import Served
from vital_policy.shelf import Shelf

VERSION = 2  # of `Run` and of the executor's memory in it

_SIGNATURE = 32  # bytes
_JOINT_SLACK, _WIDTH_SLACK = 0.05, 0.01  # by which a measurement may be past its range


class Run(msgspec.Struct, array_like=True):
    policy: str
    asked_for: str  # the first request's `policy`
    task: str  # its digest
    cell: str
    open_loop: bool
    clock: float  # the client's time of the last observation
    time: float  # the executor's, which stands still while there is nothing to carry out
    rows: int  # in the last reply
    memory: bytes


class Runs:
    def __init__(self, shelf: Shelf, key: bytes) -> None:
        self._shelf, self._key = shelf, key

    def act(self, request: pb.ActRequest) -> pb.ActReply:
        run = self._opened(request.memory) if request.memory else None
        served = self._shelf.served(request.task, run.policy if run else request.policy, request.cell)
        if run:
            _require_same(run, request, served)
        executor = served.executor(open_loop=request.open_loop)
        clock, time = _times(request, run)
        observation = _observation(request, served.task, time)
        memory = Memory.unpack(run.memory) if run else Memory()
        command, memory = executor.step(observation, memory.interrupted() if request.interrupted else memory)
        reply = _reply(served, command, memory)
        asked_for, packed = run.asked_for if run else request.policy, memory.pack()
        options = served.id, asked_for, served.task.digest, served.cell, request.open_loop
        body = msgspec.msgpack.encode(Run(*options, clock, time, reply.rows, packed))
        reply.memory = self._signature(body) + body
        return reply

    def _opened(self, sealed: bytes) -> Run:
        signature, body = sealed[:_SIGNATURE], sealed[_SIGNATURE:]
        if not hmac.compare_digest(signature, self._signature(body)):
            raise VitalError(
                "`memory` is damaged, or is from another stack or version; send the last reply's as it came, "
                "or none to begin a new run"
            )
        return msgspec.msgpack.decode(body, type=Run)

    def _signature(self, body: bytes) -> bytes:
        return hmac.digest(self._key, bytes([VERSION]) + body, "sha256")


def _require_same(run: Run, request: pb.ActRequest, served: Served) -> None:
    changed = {
        "`task`": run.task != served.task.digest,
        "`cell`": run.cell != served.cell,
        f"`policy` ({run.policy})": request.policy not in ("", run.policy, run.asked_for),
        "`open_loop`": run.open_loop != request.open_loop,
    }
    if what := next(filter(changed.get, changed), None):
        raise VitalError(f"this run began with another {what}; send the same, or no `memory` to begin a new run")


def _times(request: pb.ActRequest, run: Run | None) -> tuple[float, float]:
    """The client's time and the executor's."""
    if not math.isfinite(request.time):
        raise VitalError("`time` is not a finite number")
    if run is None:
        return request.time, 0.0
    whole = run.rows * TICK
    if not request.HasField("time"):
        return run.clock + whole, run.time + whole
    if request.time < run.clock - TICK / 2:
        raise VitalError(f"`time` went back from {run.clock} to {request.time}; a new run begins with no `memory`")
    return request.time, run.time + TICK * round(min(request.time - run.clock, whole) / TICK)


def _observation(request: pb.ActRequest, task: Task, time: float) -> Observation:
    names, arms = list(task.cell.arms), request.arms
    if len(arms) != len(names):
        raise VitalError(f"`arms` has {len(arms)} entries; give one for each of: {', '.join(names)}")
    for i, (name, arm) in enumerate(zip(names, arms, strict=True)):
        if arm.name not in ("", *names):
            raise not_found("arm", arm.name, names)
        if arm.name not in ("", name):
            raise VitalError(f"arms[{i}] must be {name}, not {arm.name}; the order is {', '.join(names)}")
        if len(arm.joints) != 6:
            raise VitalError(f"arms[{i}].joints has {len(arm.joints)} numbers, not 6")
        if not (np.abs(arm.joints) <= kinematics.JOINT_LIMITS + _JOINT_SLACK).all():
            raise VitalError(f"arms[{i}].joints: one is not finite or is past its limit; angles are in radians")
        if not -_WIDTH_SLACK <= arm.width <= gripper.STROKE + _WIDTH_SLACK:
            raise VitalError(f"arms[{i}].width is {arm.width}, not from 0 to {gripper.STROKE} m")
    if unknown := request.objects.keys() - task.objects.keys():
        raise not_found("role", min(unknown), task.objects)
    roles = [role for role in task.objects if role in request.objects]  # A map's own order changes from call to call.
    poses = read_poses((request.objects[role] for role in roles), lambda i: f"objects[{roles[i]}]")
    return Observation(
        time,
        np.array([list(arm.joints) for arm in arms]),
        np.array([arm.width for arm in arms]),
        np.array([arm.holding for arm in arms]),
        dict(zip(roles, from_pose(poses), strict=True)),
    )


def _reply(served: Served, command: Command | None, memory: Memory) -> pb.ActReply:
    reply = pb.ActReply(policy=served.id, tick=TICK)
    if command is None:
        reply.status, reply.reason = pb.ActReply.GAVE_UP if memory.gave_up else pb.ActReply.DONE, memory.gave_up or ""
        return reply
    reply.status, reply.rows = pb.ActReply.RUNNING, len(command.joints)
    reply.ask_again_after = TICK * len(command.joints[: command.look_after])
    for i, name in enumerate(served.task.cell.arms):
        joints, widths = command.joints[:, i].ravel().tolist(), command.widths[:, i].tolist()
        reply.arms.add(name=name, joints=joints, widths=widths, force=command.forces[i])
    if memory.intent:
        reply.subtask.CopyFrom(_subtask(served, memory.intent))
    return reply


def _subtask(served: Served, intent: Intent) -> pb.ActReply.Subtask:
    message = pb.ActReply.Subtask(event=EVENTS[intent.event], arm=list(served.task.cell.arms)[intent.arm])
    if subtask := served.subtasks.get(intent.subtask):
        message.name, message.mode, message.role = subtask.name, subtask.mode, intent.role
        message.anchor.CopyFrom(pose_message(intent.anchor))
    return message
