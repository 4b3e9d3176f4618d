"""An episode's frames as messages, and messages as frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from msgspec.structs import replace

from vital.arm.timing import TICK
from vital.episodes import convert
from vital.episodes.episode import Episode, Frame
from vital.episodes.messages import AppliedCommand, Message, Objects, OperatorHands, RobotState, SceneFacts
from vital.geometry.poses import Array, from_pose, invert
from vital.world.shape import nearest_object
from vital.world.state import Facts, Observation, Scene
from vital.world.task import Task


@dataclass
class Moment:
    """The messages of one frame."""

    state: RobotState
    objects: Objects | None = None
    facts: SceneFacts | None = None
    hands: OperatorHands | None = None
    commands: list[AppliedCommand] = field(default_factory=list)  # one for each tick until the next frame


def frame_messages(episode: Episode) -> Iterator[Message]:
    """Frame by frame, the state first. The cell's clock stands in for the wall's."""
    sequences: dict[type, Iterator[int]] = {}
    for frame in episode.frames:
        seen = frame.observation
        nudges = [] if frame.residual is None else frame.residual.tolist()
        buttons = frame.closed.astype(bool).tolist(), frame.marks.astype(bool).tolist()
        for message in (
            convert.state_message(seen, episode.task.cell),
            convert.objects_message(seen),
            convert.facts_message(frame.facts, seen.time),
            OperatorHands(convert.pose_list(frame.hands), *buttons, frame.source, nudges, time=seen.time),
            *(
                convert.command_message(seen.time + tick * TICK, joints, frame.widths, frame.forces)
                for tick, joints in enumerate(frame.targets)
            ),
        ):
            sequence = next(sequences.setdefault(type(message), count()))
            yield replace(message, captured=round(message.time * 1e9), sequence=sequence)


def framed_moments(messages: Iterable[Message]) -> list[Moment]:
    """Of what `frame_messages` gave."""
    moments: list[Moment] = []
    for message in messages:
        match message:
            case RobotState():
                moments.append(Moment(message))
            case Objects():
                moments[-1].objects = message
            case SceneFacts():
                moments[-1].facts = message
            case OperatorHands():
                moments[-1].hands = message
            case AppliedCommand():
                moments[-1].commands.append(message)
    return moments


def frames_of(moments: Iterable[Moment], task: Task, scene: Scene) -> list[Frame]:
    frames, guess = [], _Guess(task, scene)
    for moment in moments:
        seen, hands, first = convert.observation_of(moment.state, moment.objects), moment.hands, moment.commands[0]
        if hands is None or {len(seen.joints), len(first.joints), len(hands.closed)} != {len(task.cell.arms)}:
            raise ValueError(f"its messages are not of a cell with {len(task.cell.arms)} arms")
        frames.append(
            Frame(
                seen,
                convert.facts_of(moment.facts) if moment.facts else guess.facts(seen, from_pose(moment.state.tools)),
                from_pose(hands.poses),
                np.array(hands.closed),
                np.array(hands.marks),
                np.array([command.joints for command in moment.commands]),
                np.array(first.widths),
                np.array(first.forces),
                hands.source,
                np.array(hands.residual) if hands.residual else None,
            )
        )
    return frames


class _Guess:
    """Facts for a cell that knows none: a hidden object stays where it was, or moves with the gripper that holds it."""

    def __init__(self, task: Task, scene: Scene) -> None:
        self._shapes, self._poses = task.shapes, dict(scene.poses)
        self._held: dict[int, tuple[str, Array]] = {}  # by arm: the role and tcp_from_object

    def facts(self, seen: Observation, tools: Array) -> Facts:
        for arm, (role, tcp_from_object) in self._held.items():
            self._poses[role] = tools[arm] @ tcp_from_object
        self._poses |= {role: pose for role, pose in seen.poses.items() if role in self._shapes}
        roles = {
            arm: self._held[arm][0] if arm in self._held else nearest_object(self._shapes, self._poses, tool[:3, 3])
            for arm, tool in enumerate(tools)
            if seen.holding[arm]
        }
        self._held = {arm: (role, invert(tools[arm]) @ self._poses[role]) for arm, role in roles.items()}
        return Facts(dict(self._poses), frozenset(roles.values()), frozenset(roles.values()))
