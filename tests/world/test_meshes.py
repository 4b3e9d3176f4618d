import coacd
import numpy as np
import pybullet
import pytest
import trimesh
from pybullet_utils.bullet_client import BulletClient
from scipy.spatial import ConvexHull

from vital.errors import VitalError
from vital.home import workspace_root
from vital.world.meshes import convex_pieces

BOWL_PROFILE_MM = [[0, 0], [40, 0], [65, 20], [80, 55], [75, 55], [61, 23], [38, 5], [0, 5]]
BOX = trimesh.creation.box([0.1, 0.06, 0.04]).apply_translation([0.2, 0, 0.02])
RING = trimesh.creation.annulus(0.02, 0.035, 0.015)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VITAL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def saved(tmp_path):
    def saved(mesh, name="part.stl"):
        mesh.export(tmp_path / name)
        return tmp_path / name

    return saved


def inside(pieces, point):
    return any((ConvexHull(piece).equations @ [*point, 1]).max() < 0 for piece in pieces)


def bounds(pieces):
    return np.array([np.concatenate(pieces).min(axis=0), np.concatenate(pieces).max(axis=0)])


def test_a_bowl_stands_and_holds_a_ball(saved):
    pieces = convex_pieces(saved(trimesh.creation.revolve(BOWL_PROFILE_MM, sections=32)), 0.001)
    assert len(pieces) <= 32
    assert max(map(len, pieces)) <= 48
    assert bounds(pieces)[0, 2] == 0

    # PyBullet makes one convex shape of each object in an OBJ file.
    hulls = trimesh.Scene([trimesh.convex.convex_hull(piece) for piece in pieces])
    world = BulletClient(pybullet.DIRECT)
    world.setGravity(0, 0, -9.81)
    world.createMultiBody(0, world.createCollisionShape(pybullet.GEOM_PLANE))
    shape = world.createCollisionShape(pybullet.GEOM_MESH, fileName=str(saved(hulls, "hulls.obj")))
    bowl = world.createMultiBody(0.3, shape, basePosition=[0, 0, 0.002])
    sphere = world.createCollisionShape(pybullet.GEOM_SPHERE, radius=0.015)
    ball = world.createMultiBody(0.02, sphere, basePosition=[0.02, 0.01, 0.1])
    world.changeDynamics(ball, -1, linearDamping=0.9, angularDamping=0.9)
    for _ in range(1200):
        world.stepSimulation()

    position, xyzw = world.getBasePositionAndOrientation(bowl)
    assert np.abs([*xyzw[:2], position[2]]).max() < 0.005
    assert world.getBasePositionAndOrientation(ball)[0][2] == pytest.approx(0.005 + 0.015, abs=0.004)
    assert np.linalg.norm(world.getBaseVelocity(ball)[0]) < 0.01


@pytest.mark.parametrize("faces", [RING.faces, RING.faces[:, ::-1], RING.faces[1:]], ids=["closed", "inverted", "open"])
def test_a_ring_keeps_its_hole_and_its_height(saved, capfd, faces):
    pieces = convex_pieces(saved(trimesh.Trimesh(RING.vertices, faces)), 1)
    for angle in np.arange(0.1, 6.3, 0.7):
        outwards = np.array([np.cos(angle), np.sin(angle), 0.01])
        assert inside(pieces, 0.0348 * outwards)  # just under the surface, since an open mesh is only a shell
        assert not inside(pieces, 0.015 * outwards)
    assert bounds(pieces)[:, 2] == pytest.approx([-0.0075, 0.0075], abs=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["box.stl", "BOX.STL", "box.obj", "box.ply", "box.glb"])
def test_formats_agree(saved, name):
    (piece,) = convex_pieces(saved(BOX, name), 2)
    assert (piece.shape, piece.dtype) == ((8, 3), np.float64)
    assert bounds([piece]) == pytest.approx(2 * BOX.bounds, abs=1e-6)


@pytest.mark.parametrize(("start", "encoding"), [("", "utf-8-sig"), ("# Schüssel\nmtllib absent.mtl\n", "cp1252")])
def test_an_obj_saved_on_windows(tmp_path, start, encoding):
    text = BOX.export(file_type="obj", header=None).lstrip()
    (tmp_path / "box.obj").write_text(start + text, encoding, newline="\r\n")
    (piece,) = convex_pieces(tmp_path / "box.obj", 1)
    assert ConvexHull(piece).volume == pytest.approx(BOX.volume)


def test_convex_bodies_are_placed_by_their_nodes_and_not_cut(saved, monkeypatch):
    monkeypatch.delattr(coacd, "run_coacd")
    scene = trimesh.Scene(BOX)
    scene.add_geometry(BOX, transform=trimesh.transformations.translation_matrix([0, 0, 0.1]))
    pieces = convex_pieces(saved(scene, "two.glb"), 1)
    assert sorted(piece[:, 2].min() for piece in pieces) == pytest.approx([0, 0.1], abs=1e-6)


def test_a_dense_convex_mesh_keeps_its_shape_and_its_small_foot(saved):
    egg = trimesh.creation.icosphere(3, 0.03)
    egg = trimesh.convex.convex_hull(np.maximum(egg.vertices, [-1, -1, -0.028]))
    (piece,) = convex_pieces(saved(egg), 1)
    assert len(piece) <= 48
    assert ConvexHull(piece).volume > 0.85 * egg.volume
    assert ConvexHull(piece[piece[:, 2] == piece[:, 2].min(), :2]).volume > 2e-4
    assert piece[:, 2].min() == pytest.approx(-0.028)


def test_the_cache_is_used_and_follows_content_and_scale(saved, monkeypatch):
    first = convex_pieces(saved(RING), 1)
    monkeypatch.delattr(coacd, "run_coacd")
    np.testing.assert_equal(convex_pieces(saved(RING, "copy.stl"), 1), first)
    for scale in (1, 2):
        assert bounds(convex_pieces(saved(BOX), scale)) == pytest.approx(scale * BOX.bounds, abs=1e-6)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-200] + b"\1" * 50 + data[-150:]])
def test_a_damaged_cache_entry_is_recomputed_to_the_same_pieces(saved, home, damage):
    first = convex_pieces(saved(RING), 1)
    (entry,) = (home / "cache" / "meshes").iterdir()
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact))
    np.testing.assert_equal(convex_pieces(saved(RING), 1), first)
    assert entry.read_bytes() == intact


def test_a_workspace_that_cannot_be_written_is_no_obstacle(saved, home):
    home.write_text("a file")
    assert len(convex_pieces(saved(BOX), 1)) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.stl", None, "No such file"),
        ("part.step", b"ISO-10303-21;", "export it as one of: stl, obj, ply, glb"),
        ("empty.stl", b"", "the file is empty"),
        *[(f"junk.{kind}", bytes(range(256)), "damaged") for kind in ("stl", "obj", "ply", "glb")],
        *[(f"cut.{kind}", BOX.export(file_type=kind)[:-30], "damaged") for kind in ("stl", "ply", "glb")],
        ("points.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n", "no triangles"),
        ("flat.obj", b"v 0 0 0\nv 1 0 1\nv 0 1 1\nv 1 1 2\nf 1 2 3\nf 2 4 3\n", "no volume"),
        ("nan.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 nan\nf 1 2 3\nf 1 2 4\n", "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(VitalError, match=f"{name}: .*{cause}"):
        convex_pieces(tmp_path / name, 1)


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(50_000_001)
    with pytest.raises(VitalError, match="limit of 50 MB"):
        convex_pieces(tmp_path / "huge.stl", 1)


def test_too_many_loose_parts_are_refused(saved):
    cubes = [trimesh.creation.box([0.01] * 3).apply_translation([n % 6 / 50, n // 6 / 50, 0]) for n in range(36)]
    with pytest.raises(VitalError, match="limit of 32 convex pieces"):
        convex_pieces(saved(trimesh.util.concatenate(cubes)), 1)


@pytest.mark.parametrize(
    ("units_per_metre", "scale", "advice"),
    [
        (1000, 1, "millimetres: set `scale: 0.001`"),
        (1, 0.001, "set `scale: 1`"),
        (1e-3, 1, "in metres"),
        (1, -1, "positive"),
    ],
)
def test_an_unlikely_size_comes_with_the_fix(saved, units_per_metre, scale, advice):
    with pytest.raises(VitalError, match=advice):
        convex_pieces(saved(BOX.copy().apply_scale(units_per_metre)), scale)


@pytest.mark.parametrize(("value", "folder"), [("", "me/.local/share/vital"), ("~/lab", "me/lab"), ("lab", "lab")])
def test_workspace_root(tmp_path, monkeypatch, value, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("VITAL_HOME", value)
    assert workspace_root() == tmp_path / folder
