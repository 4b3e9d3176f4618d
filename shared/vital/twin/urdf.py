"""URDF text for the arm, the gripper and the objects, made from the same numbers that the planner uses."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vital.arm import body, gripper, kinematics
from vital.geometry.poses import IDENTITY, Array, frame_along, from_rpy_deg, transform
from vital.world.parts import Solid

_FINGER_MASS, _CARRIAGE_MASS = 0.12, 0.1
FLOATING_MASS = 1e4  # so heavy that nothing it touches can move it


@lru_cache(maxsize=8)
def arm(tool_offset: tuple[float, ...]) -> str:
    """Links 0 to 5 are the arm's, 6 carries the fingers forward as they close, and 7 and 8 are the fingers."""
    parts = [_link("link0", 0.0, IDENTITY, np.ones(3), [_capsule(*body.BASE[1:])])]
    joint_frame = IDENTITY
    for i, (mass, centre) in enumerate(zip(body.LINK_MASSES, np.array(body.LINK_CENTRES), strict=True)):
        capsules = [capsule for capsule in body.CAPSULES if capsule.link == i + 1]
        if i == 5:
            housing = gripper.MASS - 2 * _FINGER_MASS - _CARRIAGE_MASS
            centre = (mass * centre + housing * np.array([0, 0, kinematics.D[5] + 0.05])) / (mass + housing)
            mass += housing
        # Each link weighs in as a solid rod along its longest capsule.
        rod = max(capsules, key=lambda capsule: np.abs(np.subtract(capsule.b, capsule.a)).max())
        spread = np.subtract(rod.b, rod.a) ** 2 / 12 + rod.radius**2 / 4
        shapes = [_capsule(*capsule[1:]) for capsule in capsules]
        parts.append(_link(f"link{i + 1}", mass, transform(centre), mass * (spread.sum() - spread), shapes))
        limit = kinematics.JOINT_LIMITS[i]
        parts.append(_joint("revolute", f"link{i}", f"link{i + 1}", joint_frame, (0, 0, 1), (-limit, limit)))
        joint_frame = from_rpy_deg((kinematics.A[i], 0, kinematics.D[i]), (np.degrees(kinematics.ALPHA[i]), 0, 0))
    parts.append(_link("carriage", _CARRIAGE_MASS, IDENTITY, np.full(3, 1e-4), []))
    parts.append(_joint("prismatic", "link6", "carriage", joint_frame @ transform(tool_offset), (0, 0, 1), (0.2, 0.25)))
    return _robot(parts + _fingers("carriage", linkage=True))


@cache
def floating_gripper() -> str:
    """Two pads on a heavy base, whose origin is midway between their tips."""
    base = _link("carriage", FLOATING_MASS, IDENTITY, np.full(3, FLOATING_MASS), [])
    return _robot([base, *_fingers("carriage", linkage=False)])


def rigid_body(solids: list[Solid], mass: float, inertia: Array, folder: Path) -> str:
    """One link whose frame is its centre of mass. Hulls are written into `folder`."""
    return _robot([_link("body", mass, IDENTITY, inertia, [_solid(solid, folder) for solid in solids])])


def _fingers(parent: str, *, linkage: bool) -> list[str]:
    parts = []
    for name, side in (("finger_a", 1), ("finger_b", -1)):
        mirror = np.array([side, 1, 1])
        pad = transform(gripper.PAD * mirror * [0.5, 0, -0.5])
        shapes = [_collision(pad, f'<box size="{_words(gripper.PAD)}"/>')]
        if linkage:
            shapes.append(_capsule(gripper.FINGER[0] * mirror, gripper.FINGER[1] * mirror, gripper.FINGER[2]))
        parts.append(_link(name, _FINGER_MASS, pad, np.full(3, 1e-4), shapes))
        # The motors keep to the stroke. Limits right at its ends would fight the gear, and skew the fingers.
        parts.append(_joint("prismatic", parent, name, IDENTITY, (side, 0, 0), (-0.005, gripper.STROKE / 2 + 0.005)))
    return parts


def _solid(solid: Solid, folder: Path) -> str:
    if solid.hull is not None:
        file = folder / f"hull{sum(1 for _ in folder.iterdir())}.obj"
        # Bullet swells a hull by its 1 mm margin, and takes only the points that a face names.
        points = solid.hull * (1 - np.minimum(0.001 / solid.half, 0.9))
        faces = [f"f {i + 1} {i + 2} {i + 3}" for i in range(len(points) - 2)]
        file.write_text("\n".join([*(f"v {_words(point)}" for point in points), *faces, ""]))
        return _collision(solid.frame, f'<mesh filename="{file.name}"/>')
    geometry = {
        "box": f'<box size="{_words(2 * solid.half)}"/>',
        "cylinder": f'<cylinder radius="{solid.half[0]}" length="{2 * solid.half[2]}"/>',
        "sphere": f'<sphere radius="{solid.half[0]}"/>',
    }
    return _collision(solid.frame, geometry[solid.kind])


def _capsule(a: body.Point | Array, b: body.Point | Array, radius: float) -> str:
    axis = np.subtract(b, a)
    frame = transform(np.add(a, b) / 2, frame_along(axis, np.eye(3)[np.abs(axis).argmin()]))
    return _collision(frame, f'<capsule radius="{radius}" length="{np.linalg.norm(axis)}"/>')


def _collision(frame: Array, geometry: str) -> str:
    return f"<collision>{_origin(frame)}<geometry>{geometry}</geometry></collision>"


def _link(name: str, mass: float, centre: Array, inertia: Array, shapes: list[str]) -> str:
    moments = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*inertia)
    inertial = f'<inertial>{_origin(centre)}<mass value="{mass}"/><inertia {moments}/></inertial>'
    return f'<link name="{name}">{inertial}{"".join(shapes)}</link>'


def _joint(kind: str, parent: str, child: str, frame: Array, axis: body.Point, limits: tuple[float, float]) -> str:
    return (
        f'<joint name="to_{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{_origin(frame)}'
        f'<axis xyz="{_words(axis)}"/><limit lower="{limits[0]}" upper="{limits[1]}" effort="0" velocity="0"/></joint>'
    )


def _origin(frame: Array) -> str:
    rpy = Rotation.from_matrix(frame[:3, :3]).as_euler("xyz", suppress_warnings=True)
    return f'<origin xyz="{_words(frame[:3, 3])}" rpy="{_words(rpy)}"/>'


def _robot(parts: list[str]) -> str:
    # PyBullet cuts a line at 8,191 characters, even in the middle of a name.
    return f'<robot name="body">{"".join(parts)}</robot>'.replace("><", ">\n<")


def _words(numbers: Array | tuple[float, ...]) -> str:
    return " ".join(f"{number:.12f}" for number in numbers)
