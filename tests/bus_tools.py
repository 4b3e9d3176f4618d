"""Messages for tests of the bus, the log and the recorder."""

import numpy as np

from vital.episodes.convert import command_message, facts_message, objects_message, pose_list, state_message
from vital.episodes.images import image_message
from vital.episodes.messages import OperatorHands, RobotState
from vital.wire import topics


def state(time=0.0):
    return RobotState([(time,) * 6] * 2, [0.1] * 2, [False] * 2, [(0, 0, 0, 0, 0, 0, 1)] * 2, time=time)


def rgbd(seed=0, size=(640, 480)):
    """Colour and depth of a sloping table with boxes on it, with a D435's noise and holes."""
    rng, (width, height) = np.random.default_rng(seed), size
    metres = np.linspace(1.6, 0.8, height)[:, None].repeat(width, 1)
    color = np.full((height, width, 3), 150.0)
    for x, y in rng.integers((width, height), size=(12, 2)):
        box = np.s_[y : y + height // 6, x : x + width // 10]
        metres[box], color[box] = metres[y, x] - 0.1, rng.integers(256, size=3)
    metres += rng.normal(0, 0.0038 * metres**2)
    metres[rng.random(metres.shape) < 0.02] = 0
    return rng.normal(color, 4).clip(0, 255).astype(np.uint8), (1000 * metres).round().astype(np.uint16)


def image(seed=0, size=(640, 480)):
    return image_message(*rgbd(seed, size), (600.0, 600.0, size[0] / 2, size[1] / 2))


def live_messages(episode, rate=60):
    """(topic, message) as a cell would publish this episode, with the state and the commands at `rate`."""
    cell, frames = episode.task.cell, episode.frames
    for frame, following in zip(frames, [*frames[1:], None], strict=True):
        seen, sent = frame.observation, state_message(frame.observation, cell)
        yield topics.STATE, sent
        yield topics.OBJECTS, objects_message(seen)
        yield topics.FACTS, facts_message(frame.facts, seen.time)
        buttons = frame.closed.tolist(), frame.marks.tolist()
        yield topics.HANDS, OperatorHands(pose_list(frame.hands), *buttons, time=seen.time)
        span = following.observation.time - seen.time if following else 0
        for step in np.arange(0, span - 1e-6, 1 / rate).tolist():
            time, targets = seen.time + step, frame.targets[min(int(step * 60 + 1e-6), len(frame.targets) - 1)]
            if step:
                joints = seen.joints + (following.observation.joints - seen.joints) * step / span
                yield topics.STATE, RobotState(joints.tolist(), sent.widths, sent.holding, sent.tools, time=time)
            yield topics.COMMAND, command_message(time, targets, frame.widths, frame.forces)
