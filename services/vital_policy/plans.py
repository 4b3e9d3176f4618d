"""`Plan`: from poses in the world to the model's frames, and from its answer to the tool's timed path."""

from collections.abc import Callable, Sequence

import numpy as np

from vital.control.attempts import Queries
from vital.control.grasps import FLIPS
from vital.errors import VitalError
from vital.geometry.paths import EVENT, METRES_PER_RADIAN, WAYPOINTS
from vital.geometry.poses import IDENTITY, Array, invert
from vital.geometry.tracks import CONJUGATE, Tracks, matrices, multiply, rotate
from vital.policy.policy import OFFSET_SHARES
from vital.wire.v1 import policy_pb2 as pb
from vital.world.task import Task
from vital_policy.fields import not_found, read_poses
from vital_policy.subtasks import Subtask, usual_tool

_ACCELERATION = 4.0  # m/s², from rest and to it
_LEVEL = np.cos(np.radians(30))
_FARTHEST = 2.5  # m from the start to the anchor; an arm spans less
_CHUNK = 128  # plans that are worked out together; more would not fit the processor's cache
_POSES = ("start", "anchor", "carried")
# Of the gripper's two ways round, a grasp takes the one with the least turn; an object in the hand is upright.
_LEAST_TURN, _UPRIGHT = np.diag([1.0, 1.0, 1.0, 0.0]), np.diag([1.0, 1.0, 5.0, 0.0])
# A `ToolPath` as protobuf encodes it: each field's tag and length, then its floats. Adding numbers to a message one by
# one would take longer than planning.
_ENCODED = np.dtype(
    [("", "S3"), ("times", "<f4", WAYPOINTS), ("", "S3"), ("poses", "<f4", (WAYPOINTS, 7))],
)
_BLANK = np.frombuffer(pb.ToolPath(times=[0] * WAYPOINTS, poses=[0] * 7 * WAYPOINTS).SerializeToString(), _ENCODED)


class Plans:
    def __init__(
        self, model: Callable[[Queries], Tracks], offsets: Array, task: Task, subtasks: dict[int, Subtask]
    ) -> None:
        """`offsets` (2, subtasks, 3) are the cell's, in the world: without `carried`, and with it."""
        self._model, self._offsets = model, offsets
        self._arms, self._bases = list(task.cell.arms), task.cell.bases[:, :3, 3]
        self._arm_indices = {"": -1} | {name: i for i, name in enumerate(self._arms)}
        self._indices = {(s.name, s.mode): index for index, s in subtasks.items()}
        self._indices |= {(name, 0): index for (name, _), index in sorted(self._indices.items(), reverse=True)}
        self._grasps = {index for index, subtask in subtasks.items() if subtask.event == "grasp"}
        tools = [usual_tool(task, subtasks[i]) if i in subtasks else None for i in range(max(subtasks, default=0) + 1)]
        self._needs_carried = [tool is None for tool in tools]
        self._tcp_from_moving = invert(np.array([(IDENTITY if tool is None else tool) @ FLIPS for tool in tools]))
        self._preference = np.array([_LEAST_TURN if i in self._grasps else _UPRIGHT for i in range(len(tools))])

    def answer(self, queries: Sequence[pb.PlanQuery], into: Sequence[pb.ToolPath]) -> None:
        asked, start, anchor, tool_points, shifts = self._read(queries)
        encoded = _BLANK.repeat(len(queries))
        for begin in range(0, len(queries), _CHUNK):
            i = slice(begin, begin + _CHUNK)
            tracks = self._model(Queries(asked.subtasks[i], asked.arms[i], asked.starts[i], asked.anchors[i]))
            turns = multiply(anchor[:, i], tracks.quaternions)
            places = tracks.positions + rotate(tracks.quaternions, tool_points[:, i])
            poses = encoded["poses"][i]
            poses[..., :3] = places.transpose(1, 2, 0) @ asked.anchors[i, :3, :3].mT + asked.anchors[i, None, :3, 3]
            if shifts[i].any():
                poses[..., :3] += shifts[i, None] * OFFSET_SHARES
            poses[..., 3:] = multiply(turns, multiply(turns[..., :1] * CONJUGATE, start[:, i])).transpose(1, 2, 0)
            encoded["times"][i, 1:] = _arrivals(tracks)
        data, size = encoded.tobytes(), _ENCODED.itemsize
        for row, (path, arm) in enumerate(zip(into, asked.arms.tolist(), strict=True)):
            path.MergeFromString(data[row * size : (row + 1) * size])
            path.event, path.arm = EVENT, self._arms[arm]

    def _read(self, queries: Sequence[pb.PlanQuery]) -> tuple[Queries, Array, Array, Array, Array]:
        """Queries, starts' and anchors' quaternions (4, b, 1), the tool in the moving frame (3, b, 1), and offsets."""

        def where(row: int) -> str:
            return f"queries[{row}]" if len(queries) > 1 else "query"

        choices: list[tuple[int, int, bool]] = []
        poses: list[pb.Pose] = []
        for row, query in enumerate(queries):
            try:
                choices.append(choice := self._choose(query))
            except VitalError as error:
                error.args = (f"{where(row)}: {error}",)
                raise
            poses += query.start, query.anchor, query.carried if choice[2] else query.start
        subtasks, arms, carries = np.array(choices).T
        rows = read_poses(poses, lambda i: f"{where(i // 3)}.{_POSES[i % 3]}").reshape(-1, 3, 7)
        quaternions = rows[..., 3:].transpose(2, 0, 1)
        frames = np.zeros((len(rows), 3, 4, 4))
        frames[..., :3, :3], frames[..., :3, 3] = matrices(quaternions).transpose(2, 3, 0, 1), rows[..., :3]
        frames[..., 3, 3] = 1
        anchors = frames[:, 1]
        if (tilted := anchors[:, 2, 2] < _LEVEL).any():
            raise VitalError(
                f"{where(int(tilted.argmax()))}.anchor: its z must be within 30° of up; it is not the tool's pose, "
                "and qw is a quaternion's real part"
            )
        relative = frames.copy()
        relative[..., :3, 3] -= rows[:, 1:2, :3]
        relative[..., :3, :] = anchors[:, None, :3, :3].mT @ relative[..., :3, :]
        if (far := np.square(relative[..., :3, 3]).sum(axis=2) > _FARTHEST**2).any():
            raise VitalError(f"{where(int(far.argmax()) // 3)}: the anchor is over {_FARTHEST} m from the start")
        ways = relative[:, :1] @ self._tcp_from_moving[subtasks]
        best = np.einsum("bwij,bij->bw", ways, self._preference[subtasks]).argmax(axis=1)
        starts = np.where(carries[:, None, None], relative[:, 2], ways[np.arange(len(ways)), best])
        nearest = np.square(rows[:, :1, :3] - self._bases).sum(axis=2).argmin(axis=1)
        asked = Queries(subtasks, np.where(arms < 0, nearest, arms), starts, anchors)
        tool_points = starts[:, :3, :3].mT @ (relative[:, 0] - starts)[:, :3, 3:]
        return (
            asked,
            quaternions[..., :1],
            quaternions[..., 1:2],
            tool_points.swapaxes(0, 1),
            self._offsets[carries, subtasks],
        )

    def _choose(self, query: pb.PlanQuery) -> tuple[int, int, bool]:
        """The subtask, the arm or -1, and whether `carried` is given."""
        if (index := self._indices.get((query.subtask, query.mode))) is None:
            if modes := [str(mode) for name, mode in self._indices if name == query.subtask and mode]:
                raise not_found("mode", str(query.mode), modes)
            names = {name for name, _ in self._indices}
            if not query.subtask:
                raise VitalError(f"name a subtask, one of: {'; '.join(sorted(names))}")
            raise not_found("subtask", query.subtask, names)
        if (arm := self._arm_indices.get(query.arm)) is None:
            raise not_found("arm", query.arm, self._arms)
        if (carries := query.HasField("carried")) and index in self._grasps:
            raise VitalError("a grasp carries nothing; leave `carried` out")
        if not carries and self._needs_carried[index]:
            raise VitalError(f"{query.subtask!r} needs `carried`, since the object can sit in the hand in several ways")
        return index, arm, carries


def _arrivals(tracks: Tracks) -> Array:
    """The times (b, 99) of every waypoint but the first, at the model's pace, at rest at both ends and the event."""
    # A small turn by θ changes a quaternion by θ / 2.
    points = np.concatenate([tracks.positions, tracks.quaternions * (2 * METRES_PER_RADIAN)])
    steps = np.sqrt(np.square(points[..., 1:] - points[..., :-1]).sum(axis=0))
    along = np.zeros(tracks.speeds.shape)
    steps.cumsum(axis=1, out=along[:, 1:])
    from_rest = np.minimum(np.minimum(along, along[:, -1:] - along), np.abs(along - along[:, EVENT, None]))
    speeds = np.minimum(tracks.speeds, np.sqrt(2 * _ACCELERATION * from_rest))
    times: Array = np.maximum(2 * steps / (speeds[:, 1:] + speeds[:, :-1] + 1e-9), 1e-4).cumsum(axis=1)
    return times
