"""Tasks and scripted demonstrations for tests. Each is made once a process."""

from functools import cache

from vital.episodes import log
from vital.episodes.episode import Episode, Header
from vital.twin.demonstrate import demonstrate
from vital.twin.operator import ScriptedOperator
from vital.twin.script import load_script
from vital.workflows.tasks import open_task
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Scene

task_named = cache(open_task)


def episode_of(task, frames, failure):
    duration = frames[-1].observation.time
    header = Header(task=task.name, origin="scripted", seed=0, cell=task.cell.name, failure=failure, duration=duration)
    return Episode(header, task, frames, Scene(frames[0].facts.poses, frames[0].observation.joints))


def perform(task, turn=0, script=None, meddle=lambda operator: operator):
    """One demonstration, whatever its outcome. `meddle` may wrap the operator to change what it does."""
    rng = stream(Purpose.DEMONSTRATION, 0, turn)
    operator = ScriptedOperator(task, script or load_script(task, None), turn, rng)
    return episode_of(task, *demonstrate(task, draw_scene(task, rng), meddle(operator)))


@cache
def demonstration(name, turn=0):
    episode = perform(task_named(name), turn)
    assert episode.header.failure is None
    return episode


def store_empty_episode(workspace, item, **fields):
    """A stored episode that has a header and no frames."""
    task = task_named("stacking")
    header = Header(**{"task": item.rpartition("-")[0], "origin": "scripted", "seed": 0, "cell": "twin"} | fields)
    scene = draw_scene(task, stream(Purpose.DEMONSTRATION, 0, 0))
    (path := workspace.path("episodes", item)).parent.mkdir(exist_ok=True)
    path.write_bytes(log.encode(Episode(header, task, [], scene)))
