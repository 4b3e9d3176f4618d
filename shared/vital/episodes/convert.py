"""Between what the library works with and the messages that carry it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from vital.episodes.messages import AppliedCommand, Joints, Objects, Pose, Real, RobotState, SceneFacts, Strike
from vital.geometry.poses import Array, from_pose, to_pose
from vital.world.cell import Cell
from vital.world.state import Facts, Observation, Scene, Touch

_Row = tuple[Real, Real, Real, Real]


class _Scene(msgspec.Struct, forbid_unknown_fields=True):
    """Matrices, since a quaternion would not give them back bit for bit."""

    poses: dict[str, tuple[_Row, _Row, _Row, _Row]]
    joints: list[Joints]
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


def state_message(seen: Observation, cell: Cell) -> RobotState:
    tools = pose_list(np.array([cell.tcp(arm, joints) for arm, joints in enumerate(seen.joints)]))
    return RobotState(seen.joints.tolist(), seen.widths.tolist(), seen.holding.tolist(), tools, time=seen.time)


def objects_message(seen: Observation) -> Objects:
    return Objects(_poses(seen.poses), time=seen.time)


def command_message(time: float, joints: Array, widths: Array, forces: Array) -> AppliedCommand:
    """The targets of one tick: (arms, 6), (arms,) and (arms,)."""
    return AppliedCommand(joints.tolist(), widths.tolist(), forces.tolist(), time=time)


def facts_message(facts: Facts, time: float) -> SceneFacts:
    strikes = [_strike(*roles, touch) for roles, touch in facts.touches.items()]
    sets = sorted(facts.gripped), sorted(facts.touched), sorted(facts.moving)
    return SceneFacts(_poses(facts.poses), *sets, strikes, time=time)


def observation_of(state: RobotState, objects: Objects | None) -> Observation:
    """With no objects, or with a message that is not valid, everything counts as hidden."""
    poses = _matrices(objects.poses) if objects and objects.valid else {}
    return Observation(state.time, np.array(state.joints), np.array(state.widths), np.array(state.holding), poses)


def facts_of(message: SceneFacts) -> Facts:
    touches = {(strike.tool, strike.target): _touch(strike) for strike in message.strikes}
    sets = frozenset(message.gripped), frozenset(message.touched), frozenset(message.moving)
    return Facts(_matrices(message.poses), *sets, touches)


def scene_text(scene: Scene) -> str:
    """JSON that gives the scene back exactly."""
    poses = {role: pose.tolist() for role, pose in scene.poses.items()}
    return msgspec.json.encode(_Scene(poses, scene.joints.tolist(), int(scene.seed))).decode()


def scene_from_text(text: str) -> Scene:
    """Raises ValueError for anything else."""
    try:
        scene = msgspec.json.decode(text, type=_Scene)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    return Scene({role: np.array(pose) for role, pose in scene.poses.items()}, np.array(scene.joints), scene.seed)


def pose_list(transforms: Array) -> list[Pose]:
    """Of transforms (n, 4, 4)."""
    poses: list[Any] = to_pose(transforms).tolist()
    return [tuple(pose) for pose in poses]


def _poses(matrices: Mapping[str, Array]) -> dict[str, Pose]:
    return dict(zip(matrices, pose_list(np.array(list(matrices.values()))), strict=True)) if matrices else {}


def _matrices(poses: Mapping[str, Pose]) -> dict[str, Array]:
    return dict(zip(poses, from_pose(list(poses.values())), strict=True)) if poses else {}


def _strike(tool: str, target: str, touch: Touch) -> Strike:
    first, second = pose_list(np.array([touch.tool, touch.target]))
    return Strike(tool, target, touch.time, touch.point.tolist(), (first, second), touch.twist.tolist())


def _touch(strike: Strike) -> Touch:
    tool, target = from_pose(strike.poses)
    return Touch(strike.time, np.array(strike.point), tool, target, np.array(strike.twist))
