import numpy as np
import pytest

from making import task_named
from vital.geometry.poses import IDENTITY, apply, invert, transform
from vital.twin import cameras
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.twin.raycast import Camera
from vital.world.parts import Solid
from vital.world.scenes import Purpose, draw_scene, stream


def pictured(task, twin, camera):
    seen = twin.observe()
    return cameras.render(camera, cameras.scenery(task, seen.joints, seen.widths, twin.poses()))


@pytest.mark.parametrize("name", ["tray", "hammering", "bottles"])
def test_depth_agrees_with_rays_cast_by_the_physics_engine(name):
    task = task_named(name)
    with Twin(task, scene := draw_scene(task, stream(Purpose.CHECK, 0, 1))) as twin:
        met = set()
        for camera in (cameras.head_camera(task), *(cameras.wrist_camera(task, arm, scene.joints) for arm in (0, 1))):
            depth = pictured(task, twin, camera)[1]
            fx, fy, cx, cy = camera.intrinsics
            rows, columns = (grid.ravel() for grid in np.indices(depth.shape)[:, 20::7, ::7])
            ends = apply(camera.pose, 3 * np.column_stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(len(rows))]))
            starts = [camera.pose[:3, 3].tolist()] * len(ends)
            hits = bullet.rayTestBatch(starts, ends.tolist(), physicsClientId=twin.client)
            bodies, errors = np.array([hit[0] for hit in hits]), [3000 * hit[2] for hit in hits] - depth[rows, columns]
            for body in set(bodies.tolist()) - {-1}:
                assert np.median(np.abs(errors[bodies == body])) < 3  # mm
            assert np.mean(np.abs(errors[bodies >= 0]) > 8) < 0.01
            met |= set(bodies.tolist())
        assert met >= {twin.table, *twin.arms, *twin.bodies.values()}


def test_markers_and_objects_show_in_their_colours_where_they_project():
    task = task_named("tray")
    with Twin(task, scene := draw_scene(task, stream(Purpose.CHECK, 0, 1))) as twin:
        color = pictured(task, twin, camera := cameras.head_camera(task))[0]
    tray = task.objects["tray"].object
    spots = {tray.sites[name].color: at for name, (at, _) in tray.shape.sites.items()}
    for paint, at in (spots | {tray.color: np.mean(list(spots.values()), axis=0)}).items():
        point = apply(invert(camera.pose) @ scene.poses["tray"], at)
        column, row = np.rint(point[:2] / point[2] * camera.intrinsics[:2] + camera.intrinsics[2:]).astype(int)
        assert color[row, column] / 255 == pytest.approx(paint, abs=0.08)


def test_a_hull_is_drawn_as_its_own_shape_and_empty_space_has_no_depth():
    upward = Camera(transform((0, 0, 1)), (101, 101), (100.0, 100.0, 50.0, 50.0))
    octahedron = Solid("hull", transform((0, 0, 2)), np.full(3, 0.2), hull=0.2 * np.r_[IDENTITY, -IDENTITY][:, :3])
    depth = cameras.render(upward, [(octahedron, (1, 0, 0))])[1]
    assert (depth[50, 50], depth[50, 60], depth[35, 35], depth[0, 0]) == (800, 889, 0, 0)
