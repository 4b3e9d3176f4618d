from itertools import combinations, product

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.stats import ks_2samp, kstest

from making import task_named
from vital.errors import VitalError
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.task import Task


def with_regions(name, **regions):
    task = task_named(name)
    objects = {role: {"object": task.objects[role].object, "region": region} for role, region in regions.items()}
    return Task.model_validate(task.model_dump(exclude_none=True) | {"objects": objects})


def scenes(task, count):
    return [draw_scene(task, stream(Purpose.EVALUATION, 0, i)).poses for i in range(count)]


def polygon_gap(a, b):
    """Between two convex polygons (n, 2): from the origin to their Minkowski difference."""
    hull = ConvexHull((a[:, None] - b).reshape(-1, 2))
    start, end = hull.points[hull.simplices].swapaxes(0, 1)
    t = np.clip((-start * (end - start)).sum(axis=1) / ((end - start) ** 2).sum(axis=1), 0, 1)
    return 0 if (hull.equations[:, 2] <= 0).all() else np.hypot(*(start + t[:, None] * (end - start)).T).min()


def outline(solids, pose):
    points = np.concatenate([solid.points for solid in solids]) @ pose[:2, :3].T + pose[:2, 3]
    return points[ConvexHull(points).vertices]


def test_objects_stand_on_the_table_uniformly_over_their_region():
    region = {"center": (0.1, -0.3), "spread": (0.2, 0.1), "yaw_deg": (-10, 50)}
    task = with_regions("hammering", hammer=region, cylinder={"center": (2, 0)})
    poses = np.array([scene["hammer"] for scene in scenes(task, 1000)])
    yaw = np.degrees(np.arctan2(poses[:, 1, 0], poses[:, 0, 0]))
    shares = np.array([(poses[:, 0, 3] + 0.1) / 0.4, (poses[:, 1, 3] + 0.4) / 0.2, (yaw + 10) / 60])
    assert 0 <= shares.min() < shares.max() <= 1
    assert min(kstest(share, "uniform").pvalue for share in shares) > 0.01
    assert np.abs(np.corrcoef(shares) - np.eye(3)).max() < 0.1
    assert poses[:, 2, 3] == pytest.approx(0.015)


@pytest.mark.parametrize("name", ["bottles", "stacking", "hammering", "tray", "cups"])
def test_footprints_come_as_near_as_8_cm_and_no_nearer(name):
    task = task_named(name)
    # Only the hammer's footprint is not convex.
    parts = {
        role: [[s] for s in shape.solids] if role == "hammer" else [shape.solids] for role, shape in task.shapes.items()
    }
    outlines = [
        [[outline(part, pose) for part in parts[role]] for role, pose in scene.items()] for scene in scenes(task, 120)
    ]
    gaps = [polygon_gap(*pair) for scene in outlines for a, b in combinations(scene, 2) for pair in product(a, b)]
    assert 0.0799 < min(gaps) < 0.09


def test_redrawing_leaves_the_other_scenes_equally_likely():
    offsets = np.diff(np.random.default_rng(0).uniform(-0.2, 0.2, (20000, 2, 2)), axis=1)[:, 0]
    expected = np.hypot(*offsets.T)
    drawn = [np.linalg.norm((s["can_a"] - s["can_b"])[:2, 3]) for s in scenes(task_named("stacking"), 1000)]
    assert ks_2samp(drawn, expected[expected >= 0.075 + 0.08]).pvalue > 0.01


def test_a_footprint_is_the_objects_own_and_not_its_hull():
    """The cylinder is 9 cm from the hammer's handle, and further from its head."""
    beside_the_handle = {"center": (0.014 + 0.09 + 0.02, 0), "spread": 0}
    task = with_regions("hammering", hammer={"center": (0, 0), "spread": 0}, cylinder=beside_the_handle)
    assert scenes(task, 1)[0]["cylinder"][0, 3] == pytest.approx(0.124)


def test_regions_without_room_are_refused():
    tight = {"center": (0, 0), "spread": 0.05}
    with pytest.raises(VitalError, match="8 cm"):
        scenes(with_regions("stacking", can_a=tight, can_b=tight), 1)


def test_every_purpose_seed_and_index_has_a_stream_of_its_own():
    keys = [(purpose, seed, index) for purpose in Purpose for seed in range(6) for index in range(6)]
    draws = [stream(*key).random() for key in keys]
    assert len(set(draws)) == len(keys)
    assert draws == [stream(*key).random() for key in keys]
