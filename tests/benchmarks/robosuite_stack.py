"""Episodes per CPU-second of robosuite's Stack, the simulator under MimicGen. Runs in the peer's environment.

The figure flatters the peer: no cameras, no model reloads, imports and compilation left out, every episode counted
as accepted.
"""

import json
import sys
import time

import numpy as np
import robosuite

CONTROL_HZ = 20
STEPS = 200  # 10 s


def play(environment, rng):
    environment.reset()
    for action in rng.uniform(-0.1, 0.1, (STEPS, environment.action_dim)):  # Gentle, so contacts stay few and cheap.
        environment.step(action)


def main(episodes):
    environment = robosuite.make(
        "Stack",
        robots="UR5e",
        has_renderer=False,
        has_offscreen_renderer=False,
        use_camera_obs=False,
        control_freq=CONTROL_HZ,
        horizon=STEPS,
        hard_reset=False,
    )
    rng = np.random.default_rng(0)
    play(environment, rng)  # Numba compiles the controller on first use.
    start = time.process_time()
    for _ in range(episodes):
        play(environment, rng)
    print(json.dumps({"episodes_per_cpu_s": episodes / (time.process_time() - start)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
