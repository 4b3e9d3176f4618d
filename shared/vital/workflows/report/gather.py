"""A run's results, gathered into what the page shows."""

from itertools import groupby

import numpy as np

from vital.arm import body, gripper, kinematics
from vital.control.attempts import Queries
from vital.geometry.poses import IDENTITY, Array, apply, to_pose, transform, turn_exp
from vital.policy.policy import Policy
from vital.workflows.evaluate import FILM_PERIOD, Outcome, Trials
from vital.workflows.report.data import Animation, Body, Generation, PathPair, RunReport, Training, Trial
from vital.world.parts import Solid
from vital.world.task import Task

_MOST_PATHS = 8
_ARM, _JOINT, _DARK, _FIXED = (0.78, 0.8, 0.82), (0.45, 0.66, 0.82), (0.2, 0.21, 0.23), (0.55, 0.55, 0.58)


def gather(
    task: Task, item: str, policy: Policy, outcomes: list[Outcome], trials: Trials, seconds: dict[str, float]
) -> RunReport:
    record = policy.record
    made, trained = record.generation, record.training
    shown = " and ".join(f"{count} {origin}" for origin, count in record.origins.items())
    return RunReport(
        task=task.name,
        cell=task.cell.identity + ", open loop" * trials.open_loop + ", disturbed" * trials.disturb,
        policy=item,
        model=record.model,
        seed=trials.seed,
        demonstrations=shown if record.task == task.name else f"{shown}, of {record.task}",
        trials=[Trial(outcome.failure, outcome.positions) for outcome in outcomes],
        regions={name: role.region.bounds for name, role in task.objects.items()},
        arm_bases={name: arm.position[:2] for name, arm in task.cell.arms.items()},
        generation=Generation(made.attempted, made.accepted, made.rejected, made.audit.checked, made.audit.failed),
        training=Training(trained.train_loss, trained.validation_loss, trained.best_epoch, trained.test_error_mm),
        paths=_paths(policy),
        animation=_animation(task, outcomes[0]),
        seconds=seconds,
        rounds=record.rounds,
    )


def _paths(policy: Policy) -> list[PathPair]:
    """Demonstrated paths, a subtask at a time, beside what the model gives for the same start and anchor."""
    skills = policy.record.skills
    known = {r.subtask for r in skills.routines} | {m.subtask for r in skills.routines for u in r.uses for m in u.moves}
    shown = sorted((turn, subtask) for subtask in known for turn in range(min(2, len(policy.traces[subtask]))))
    propose, pairs = policy.proposer(), []
    for turn, subtask in shown[:_MOST_PATHS]:
        trace = policy.traces[subtask][turn]
        start = transform(trace.positions[:1], turn_exp(trace.turn[None]))
        predicted = propose(Queries(np.array([subtask]), np.array([trace.arm]), start, trace.anchor[None])).frames[0]
        name = f"{skills.subtasks[subtask]}, demonstration {turn + 1}"
        pairs.append(PathPair(name, apply(trace.anchor, trace.positions), apply(trace.anchor, predicted[:, :3, 3])))
    return pairs


def _animation(task: Task, outcome: Outcome) -> Animation | None:
    if not outcome.film:
        return None
    joints, widths = np.array([seen.joints for seen in outcome.film]), np.array([seen.widths for seen in outcome.film])
    bodies = [
        Body(name, _FIXED, [s.points for s in part.solids()], to_pose(IDENTITY[None]))
        for name, part in task.cell.obstacles.items()
    ]
    for arm, name in enumerate(task.cell.arms):
        bodies += _arm_bodies(name, task.cell.bases[arm], joints[:, arm], widths[:, arm])
    for name, role in task.objects.items():
        poses, thing = to_pose(np.array([seen.poses[name] for seen in outcome.film])), role.object
        bodies.append(Body(name, thing.color, [solid.points for solid in thing.shape.solids], poses))
        for site, spec in thing.sites.items():
            if spec.color:
                disc = Solid("cylinder", transform(thing.shape.sites[site][0]), np.array([0.035, 0.035, 0.001]))
                bodies.append(Body(site, spec.color, [disc.points], poses))
    result = f"failed: {outcome.failure.replace('_', ' ')}" if outcome.failure else "succeeded"
    return Animation(FILM_PERIOD, bodies, f"The first trial, which {result}.")


def _arm_bodies(name: str, base: Array, joints: Array, widths: Array) -> list[Body]:
    columns = kinematics.link_frames(base[None], joints[None])[0].transpose(0, 3, 2, 1)
    links = transform(columns[..., 3], columns[..., :3])
    bodies = [
        Body(
            f"{name} link {link}",
            _DARK if link == 6 else _ARM if link in (2, 3) else _JOINT,
            [_capsule(*c[1:]) for c in group],
            to_pose(links[link]),
        )
        for link, group in groupby(body.CAPSULES, key=lambda capsule: capsule.link)
    ]
    reach = [kinematics.D[5] + gripper.tip_reach(min(width, gripper.STROKE)) for width in widths]
    pad = Solid("box", transform(gripper.PAD * [0.5, 0, -0.5]), gripper.PAD / 2).points
    for side in (1, -1):
        tips = links[6] @ transform(np.column_stack([side * widths / 2, np.zeros(len(widths)), reach]))
        pieces = [piece * [side, 1, 1] for piece in (pad, _capsule(*gripper.FINGER))]
        bodies.append(Body(f"{name} finger", _DARK, pieces, to_pose(tips)))
    return bodies


def _capsule(a: body.Point | Array, b: body.Point | Array, radius: float) -> Array:
    ball = Solid("sphere", IDENTITY, np.full(3, radius)).points
    return np.concatenate([ball + a, ball + b])
