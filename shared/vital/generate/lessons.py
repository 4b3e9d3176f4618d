"""From segmented demonstrations to skills, and the traces that augmentation starts from.

Showings that differ in kind become separate modes. Only within a mode is anything averaged.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from vital.control.skills import Move, Routine, Skills, Spot, Use, quaternion_of
from vital.episodes.episode import Episode
from vital.errors import VitalError
from vital.generate.hindsight import as_believed, routines_in
from vital.generate.showings import Reader, Showing
from vital.generate.traces import Trace
from vital.geometry.poses import Array, mean_transform
from vital.world.shape import Shape
from vital.world.task import Task


@dataclass(frozen=True)
class Lessons:
    skills: Skills
    traces: list[list[Trace]]  # by subtask


@dataclass
class _Use:
    kind: str
    target: str | None
    chains: list[list[Showing]]


@dataclass
class _Mode:
    object: str
    shape: Shape
    grasps: list[Showing] = field(default_factory=list)
    uses: list[_Use] = field(default_factory=list)

    def add_use(self, kind: str, target: str | None, chain: list[Showing]) -> None:
        for use in self.uses:
            alike = len(chain) == len(use.chains[0]) and all(map(Showing.is_like, chain, use.chains[0]))
            if alike and (use.kind, use.target) == (kind, target):
                use.chains.append(chain)
                return
        self.uses.append(_Use(kind, target, [chain]))


def learn_lessons(task: Task, demonstrations: Iterable[tuple[str, Episode]]) -> Lessons:
    """Each demonstration comes with the name that a message should give it, such as its path."""
    modes: list[_Mode] = []
    for name, episode in demonstrations:
        try:
            routines = routines_in(episode, task)
        except VitalError as error:
            raise VitalError(f"{name}: cannot learn from this demonstration: {error}") from None
        reader = Reader(as_believed(episode))
        for grasp, *moves in routines:
            thing = task.objects[grasp.role].object.name
            for mode in (mode for mode in modes if mode.object == thing):
                showing, object_from_grasp = reader.grasp(grasp, like=mode.grasps[0])
                if showing.is_like(mode.grasps[0]):
                    break
            else:
                showing, object_from_grasp = reader.grasp(grasp, like=None)
                modes.append(mode := _Mode(thing, episode.task.shapes[grasp.role]))
            mode.grasps.append(showing)
            chain = []
            for move in moves:
                chain.append(reader.move(move, object_from_grasp))
                if move.reaches:
                    mode.add_use(move.reaches.kind, move.anchor and task.objects[move.anchor].object.name, chain)
                    chain = []
    return _summed_up(modes)


def _summed_up(modes: list[_Mode]) -> Lessons:
    names: list[str] = []
    traces: list[list[Trace]] = []

    def subtask(name: str, showings: list[Showing]) -> tuple[int, Array]:
        earlier = sum(known.partition(" (")[0] == name for known in names)
        names.append(f"{name} (mode {earlier + 1})" if earlier else name)
        traces.append([showing.trace for showing in showings])
        return len(names) - 1, mean_transform(np.array([showing.frame for showing in showings]))

    def move(thing: str, use: _Use, showings: list[Showing]) -> Move:
        first = showings[0]
        what = f"pass {first.via[0]}" if first.via else f"{use.kind} {use.target or 'the table'}"
        index, frame = subtask(f"{thing}: {what}", showings)
        return Move(
            subtask=index,
            event="release" if first.event == "release" else "mark",
            rotation=quaternion_of(frame),
            yaw=first.yaw,
            via=first.via,
        )

    routines = []
    for mode in modes:
        index, frame = subtask(f"{mode.object}: grasp", mode.grasps)
        uses = [
            Use(
                kind=u.kind,
                target=u.target,
                moves=tuple(move(mode.object, u, list(s)) for s in zip(*u.chains, strict=True)),
            )
            for u in mode.uses
        ]
        routines.append(
            Routine(
                object=mode.object,
                round=mode.shape.round,
                subtask=index,
                spot=Spot.of(frame[:3, 3], mode.shape),
                rotation=quaternion_of(frame),
                tool_rotation=quaternion_of(mean_transform(np.array([showing.tool for showing in mode.grasps]))),
                uses=tuple(uses),
            )
        )
    return Lessons(Skills(subtasks=tuple(names), routines=tuple(routines)), traces)
