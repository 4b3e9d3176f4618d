"""A client written from policy.proto alone: outsider.py ADDRESS SECRET whole|timed. Only its robot is VITAL's."""

import json
import sys

import grpc
import numpy as np
import policy_pb2 as pb
import policy_pb2_grpc
from scipy.spatial.transform import Rotation

from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.state import Command, Scene
from vital.world.task import task_from_text

address, secret, way = sys.argv[1:]
stub = policy_pb2_grpc.PolicyStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
header = [("authorization", f"Bearer {secret}")]
cell = stub.Describe(pb.DescribeRequest(task="stacking"), metadata=header)
replies = []


def controller(seen):
    request = pb.ActRequest(task="stacking", memory=replies[-1].memory if replies else b"")
    if way == "timed":
        request.time = 5000 + seen.time
    for arm, joints, width, holding in zip(cell.arms, seen.joints, seen.widths, seen.holding.tolist(), strict=True):
        request.arms.add(name=arm.name, joints=joints, width=width, holding=holding)
    for role, matrix in seen.poses.items():
        pose = request.objects[role]
        pose.x, pose.y, pose.z = matrix[:3, 3]
        pose.qx, pose.qy, pose.qz, pose.qw = Rotation.from_matrix(matrix[:3, :3]).as_quat()
    replies.append(reply := stub.Act(request, metadata=header))
    if reply.status != pb.ActReply.RUNNING:
        return None
    return Command(
        np.stack([np.reshape(arm.joints, (reply.rows, 6)) for arm in reply.arms], axis=1),
        np.stack([arm.widths for arm in reply.arms], axis=1),
        np.array([arm.force for arm in reply.arms]),
        round(reply.ask_again_after / reply.tick) if way == "timed" else None,
    )


poses = {role.name: np.eye(4) for role in cell.roles}
for role, share in zip(cell.roles, (0.3, 0.8), strict=True):
    poses[role.name][:3, 3] = (
        np.interp(share, (0, 1), role.region[:2]),
        np.interp(share, (0, 1), role.region[2:]),
        role.z,
    )
with Twin(task_from_text(cell.text), Scene(poses, np.array([arm.home for arm in cell.arms]))) as twin:
    failure = run_trial(twin, controller)
assert not any(name.startswith(("vital.wire", "vital.policy")) for name in sys.modules)
subtasks = list(dict.fromkeys(reply.subtask.name for reply in replies if reply.subtask.name))
print(json.dumps({"failure": failure, "status": pb.ActReply.Status.Name(replies[-1].status), "subtasks": subtasks}))
