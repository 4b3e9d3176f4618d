"""A user's mesh as a few small convex pieces, because the physics engine moves only convex shapes."""

import hashlib
import io
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save
from scipy.spatial import ConvexHull

from vital.errors import VitalError
from vital.home import workspace_root

if TYPE_CHECKING:
    from trimesh import Trimesh

Points = NDArray[np.float64]

FORMATS = ("stl", "obj", "ply", "glb")
MAX_BYTES = 50_000_000
MIN_EXTENT_M, MAX_EXTENT_M = 0.005, 1.5
MAX_PIECES = 32
MAX_VERTICES = 48

_CACHE_VERSION = 1  # raise it when the layout or the method changes
_FLAT_M = 1e-5  # anything thinner has no volume; float32 files round far below this
_REMESH_ABOVE_FACES = 20_000
# CoACD's default search takes minutes on one core. This shallow one takes seconds and costs a few more pieces.
_COACD = {
    "threshold": 0.05,
    "max_convex_hull": MAX_PIECES,
    "resolution": 1000,
    "mcts_nodes": 5,
    "mcts_iterations": 20,
    "mcts_max_depth": 2,
    "seed": 1,
}
# Each trial cut costs time in proportion to the faces, so dense and remeshed surfaces get fewer trials.
_HURRY_ABOVE_FACES = 2000
_COACD_HURRIED = _COACD | {"resolution": 300, "mcts_nodes": 3, "mcts_iterations": 6, "mcts_max_depth": 1}


def convex_pieces(path: Path, scale: float) -> list[Points]:
    """Vertices (k, 3) of convex pieces whose union is the solid, cavities kept: metres, in the mesh's own frame."""
    content = _read(path)
    if not 0 < scale < np.inf:
        raise VitalError(f"{path}: scale must be a positive number, not {scale}")
    settings = (
        path.suffix.lower(),
        float(scale),
        _CACHE_VERSION,
        _COACD,
        _COACD_HURRIED,
        MAX_VERTICES,
        version("coacd"),
    )
    key = hashlib.sha256(content + repr(settings).encode()).hexdigest()
    entry = workspace_root() / "cache" / "meshes" / f"{key}.safetensors"
    if pieces := _cached(entry):
        return pieces
    pieces = _decompose(_load(path, content, scale))
    if not pieces:
        raise VitalError(f"{path}: no solid part was found; export the mesh as a closed solid with thicker walls")
    if len(pieces) > MAX_PIECES:  # CoACD cannot merge pieces that do not touch
        raise VitalError(f"{path}: needs more than the limit of {MAX_PIECES} convex pieces; remove loose parts")
    with suppress(OSError):  # a workspace that cannot be written only costs time
        _store(entry, pieces)
    return pieces


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise VitalError(f"{path}: cannot read the mesh ({error.strerror})") from error
    if path.suffix.lower()[1:] not in FORMATS:
        raise VitalError(f"{path}: unsupported mesh format; export it as one of: {', '.join(FORMATS)}")
    if not content:
        raise VitalError(f"{path}: the file is empty")
    if len(content) > MAX_BYTES:
        raise VitalError(f"{path}: larger than the limit of {MAX_BYTES / 1e6:g} MB; export it with fewer triangles")
    return content


def _load(path: Path, content: bytes, scale: float) -> "Trimesh":
    import trimesh

    kind = path.suffix.lower()[1:]
    if kind == "obj":  # trimesh would lose the first vertex to a byte order mark; only names and comments are not ASCII
        content = content.decode("utf-8-sig", errors="replace").encode()
    damaged = f"{path}: no triangles could be read; the file is damaged or is not a mesh in {kind.upper()} format"
    try:
        with np.errstate(all="ignore"):
            # From memory, so that no other file is opened; unprocessed, so that bad vertices are not dropped unseen.
            scene = trimesh.load_scene(io.BytesIO(content), kind, process=False, skip_materials=True)
            corners = scene.triangles.reshape(-1, 3) * scale
    except Exception as error:  # each parser fails in its own way
        raise VitalError(damaged) from error
    if not len(corners):
        raise VitalError(damaged)
    if not np.isfinite(corners).all():
        raise VitalError(f"{path}: some vertices are not finite numbers; export the mesh again")
    if _is_flat(corners / (np.ptp(corners, axis=0).max() or 1)):
        raise VitalError(f"{path}: the mesh is flat and has no volume; give it a thickness")
    _check_extent(path, float(np.ptp(corners, axis=0).max()), scale)
    mesh = trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3))
    mesh.update_faces(mesh.nondegenerate_faces())
    if _volume(mesh) < 0:
        mesh.invert()
    return mesh


def _check_extent(path: Path, extent: float, scale: float) -> None:
    if MIN_EXTENT_M <= extent <= MAX_EXTENT_M:
        return
    fix = "set `scale` so that the mesh is in metres"
    if MIN_EXTENT_M <= extent / scale <= MAX_EXTENT_M:
        fix = "it looks like metres already: set `scale: 1`"
    elif MIN_EXTENT_M <= extent / scale * 0.001 <= MAX_EXTENT_M:
        fix = "it looks like millimetres: set `scale: 0.001`"
    raise VitalError(
        f"{path}: the mesh is {extent:.4g} m across at scale {scale:g}, "
        f"outside {MIN_EXTENT_M * 1000:g} mm to {MAX_EXTENT_M:g} m; {fix}"
    )


def _decompose(mesh: "Trimesh") -> list[Points]:
    pieces = _convex_bodies(mesh) or _cut(mesh)
    return [_simplified(piece, mesh.bounds[0, 2]) for piece in pieces if not _is_flat(piece)]


def _convex_bodies(mesh: "Trimesh") -> list[Points]:
    """The connected bodies if there are few and all are convex, or else none."""
    if not mesh.is_watertight or mesh.body_count > MAX_PIECES:
        return []
    bodies = [body for body in mesh.split(only_watertight=False, repair=False) if not _is_flat(body.vertices)]
    # By volume, since rounded coordinates leave tiny dents in a convex surface.
    if any(abs(_volume(body)) < 0.995 * ConvexHull(body.vertices).volume for body in bodies):
        return []
    return [np.array(body.vertices) for body in bodies]


def _cut(mesh: "Trimesh") -> list[Points]:
    import coacd

    coacd.set_log_level("off")
    # Remeshing on a voxel grid turns an open surface into a thin shell, and bounds the time that dense ones take.
    remesh = "on" if len(mesh.faces) > _REMESH_ABOVE_FACES else "auto"
    search = _COACD if mesh.is_volume and len(mesh.faces) <= _HURRY_ABOVE_FACES else _COACD_HURRIED
    parts = coacd.run_coacd(coacd.Mesh(mesh.vertices, mesh.faces), preprocess_mode=remesh, **search)
    # It also swells the surface; clipping restores the outer size and the height of the bottom.
    return [np.clip(vertices, *mesh.bounds) for vertices, _ in parts]


def _simplified(points: Points, bottom_z: float) -> Points:
    """At most MAX_VERTICES corners of the hull: a footprint first, then always the corner farthest outside."""
    points[points[:, 2] < bottom_z + _FLAT_M, 2] = bottom_z
    corners = points[ConvexHull(points).vertices]
    if len(corners) <= MAX_VERTICES:
        return corners
    kept = {*corners.argmin(axis=0), *corners.argmax(axis=0)}
    if len(base := np.flatnonzero(corners[:, 2] == bottom_z)):
        angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        kept |= {*base[(corners[base, :2] @ [np.cos(angles), np.sin(angles)]).argmax(axis=0)]}
    # Extremes along the piece's own axes, because those along x, y and z can all lie in one plane.
    along_axes = _in_principal_axes(corners)
    kept |= {*along_axes.argmin(axis=0), *along_axes.argmax(axis=0)}
    for _ in range(MAX_VERTICES - len(kept)):
        planes = ConvexHull(corners[sorted(kept)], qhull_options="QJ").equations
        kept.add((corners @ planes[:, :3].T + planes[:, 3]).max(axis=1).argmax())
    return corners[sorted(kept)]


def _in_principal_axes(points: Points) -> Points:
    centred = points - points.mean(axis=0)
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred).eigenvectors)


def _is_flat(points: Points) -> bool:
    return len(points) < 4 or bool(np.ptp(_in_principal_axes(points), axis=0).min() < _FLAT_M)


def _volume(mesh: "Trimesh") -> float:
    """Negative when the faces point inwards."""
    return float(np.linalg.det(mesh.triangles - mesh.bounds.mean(axis=0)).sum() / 6)


def _checksum(vertices: Points, starts: NDArray[np.int64]) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(vertices.tobytes() + starts.tobytes()).digest(), np.uint8)


def _cached(entry: Path) -> list[Points]:
    """The stored pieces, or none if the entry is absent or damaged."""
    with suppress(OSError, SafetensorError, KeyError):
        stored = load(entry.read_bytes())
        vertices, starts = stored["vertices"], stored["starts"]
        if stored["version"] == _CACHE_VERSION and np.array_equal(stored["checksum"], _checksum(vertices, starts)):
            return np.split(vertices, starts[1:])
    return []


def _store(entry: Path, pieces: list[Points]) -> None:
    vertices, starts = np.concatenate(pieces), np.cumsum([0] + [len(piece) for piece in pieces[:-1]])
    stored = {"vertices": vertices, "starts": starts, "checksum": _checksum(vertices, starts)}
    entry.parent.mkdir(parents=True, exist_ok=True)
    draft = entry.with_suffix(f".{uuid4().hex}.tmp")  # several workers may store the same mesh at once
    draft.write_bytes(save(stored | {"version": np.array(_CACHE_VERSION)}))
    draft.replace(entry)
