"""`Describe`: enough of a task and its policy to build the scene in another simulator and to ask for plans."""

import numpy as np

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.wire.v1.policy_pb2 import DescribeReply
from vital.world.parts import Solid
from vital.world.task import Role
from vital_policy.fields import EVENTS, pose_message
from vital_policy.served import Served
from vital_policy.subtasks import Subtask, usual_tool


def describe(served: Served) -> DescribeReply:
    task, cell = served.task, served.task.cell
    return DescribeReply(
        task=task.name,
        description=task.description,
        text=task.text,
        policy=served.id,
        model=served.policy.record.model,
        cell=cell.identity,
        corrected_cells=sorted(served.policy.record.cells),
        arms=[
            DescribeReply.Arm(name=name, base=pose_message(base), home=home)
            for name, base, home in zip(cell.arms, cell.bases, cell.home, strict=True)
        ],
        gripper=DescribeReply.Gripper(
            tool_length=gripper.TOOL_LENGTH,
            stroke=gripper.STROKE,
            speed=gripper.SPEED,
            min_force=gripper.MIN_FORCE,
            max_force=gripper.MAX_FORCE,
        ),
        obstacles=map(_solid, cell.solids),
        roles=[_role(name, role) for name, role in task.objects.items()],
        subtasks=[_subtask(served, subtask) for subtask in served.subtasks.values()],
        tick=TICK,
        joint_speed=cell.limits.joint_speed,
        joint_acceleration=cell.limits.joint_acceleration,
    )


def _solid(solid: Solid) -> DescribeReply.Solid:
    hull = None if solid.hull is None else solid.hull.ravel()
    return DescribeReply.Solid(shape=solid.kind, size=2 * solid.half, pose=pose_message(solid.frame), hull=hull)


def _role(name: str, role: Role) -> DescribeReply.Role:
    thing, shape = role.object, role.object.shape
    return DescribeReply.Role(
        name=name,
        object=thing.name,
        size=2 * shape.half,
        mass=thing.mass,
        centre_of_mass=shape.mass_distribution[0],
        friction=thing.friction,
        grip_force=thing.grip_force,
        solids=map(_solid, shape.solids),
        region=role.region.bounds,
        yaw=np.radians(role.region.yaw_deg),
        z=role.region.height + shape.half[2],
    )


def _subtask(served: Served, subtask: Subtask) -> DescribeReply.Subtask:
    grasp = served.subtasks[subtask.routine.subtask]
    return DescribeReply.Subtask(
        name=subtask.name,
        mode=subtask.mode,
        event=EVENTS[subtask.event],
        grasp=grasp.name,
        grasp_mode=grasp.mode,
        frames=[
            DescribeReply.Frame(role=role, object_from_frame=pose_message(frame.object_from_frame), width=frame.width)
            for role, frames in subtask.frames.items()
            for frame in frames
        ],
        needs_carried=usual_tool(served.task, subtask) is None,
    )
