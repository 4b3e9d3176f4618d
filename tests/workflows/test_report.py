import html
import json
import os
import re
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.transform import Rotation
from scipy.stats import binomtest

from vital.store.records import Round
from vital.workflows.report.data import Animation, Body, Generation, PathPair, RunReport, Training, Trial
from vital.workflows.report.interval import wilson_interval
from vital.workflows.report.page import render
from vital.workflows.report.scene import hull

REGIONS = {
    "base": (0.1, 0.4, -0.15, 0.15),
    "red": (-0.4, -0.1, 0.1, 0.4),
    "blue": (-0.4, -0.1, -0.4, -0.1),
    "tray": (0.45, 0.65, -0.3, 0.3),
}
HOSTILE = "</script><img id=injected src=x>\"'&{{7*7}}"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


def box(*size):
    return np.array(list(product((-0.5, 0.5), repeat=3))) * size


def moving(start, end, frames=60):
    return np.linspace([*start, 0, 0, 0, 1], [*end, 0, 0, 0, 1], frames)


def example(**changes):
    rng = np.random.default_rng(0)
    causes = [None] * 570 + ["dropped"] * 8 + ["no_plan"] * 19 + ["tilted"] * 3
    trials = [
        Trial(cause, {role: tuple(rng.uniform(limits[::2], limits[1::2])) for role, limits in REGIONS.items()})
        for cause in causes
    ]
    t = np.linspace(0, 1, 80)
    arc = np.column_stack([0.4 * t, 0.2 * t**2, 0.02 + 0.3 * np.sin(np.pi * t)])
    report = RunReport(
        task="stacking",
        cell="bench",
        policy="stacking-1",
        model="spline",
        seed=7,
        demonstrations="5 scripted",
        trials=trials,
        regions=REGIONS,
        arm_bases={"left": (0, 0.6), "right": (0, -0.6)},
        generation=Generation(2500, 2200, {"margin": 50, "joint_jump": 250, "collision": 0}, 500, 4),
        training=Training([1, 0.1, 0.01, 0.001], [1, 0.2, 0.02, 0.05], best_epoch=2, test_error_mm=1.84),
        paths=[PathPair("left arm", arc, arc[::2] + 0.004)],
        animation=Animation(
            1 / 15, [Body("block", (1, 0, 0), [box(0.1, 0.1, 0.1)], moving((0, -0.4, 0.05), (0, 0.4, 0.4)))], "Trial 1"
        ),
        seconds={"generate": 41.26, "train": 150},
    )
    return replace(report, **changes)


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def points(markup, style):
    """The pixels that the first path of this style passes through."""
    outline = re.search(rf'<path class="{style}" d="([^"]*)"', markup[markup.index('class="plot"') :])[1]
    return np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", outline), dtype=float)


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (0, 40), (3, 7), (97, 100), (599, 600), (600, 600)])
def test_interval_matches_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx((expected.low, expected.high), abs=1e-12)


def test_interval_of_no_trials_is_everything_and_impossible_counts_are_refused():
    assert wilson_interval(0, 0) == (0, 1)
    with pytest.raises(ValueError, match="5 successes cannot come from 4 trials"):
        wilson_interval(5, 4)


def test_figures_appear_in_their_sections():
    page = render(example())
    assert "from the physics twin, not from a real robot" in page
    assert "policy stacking-1 model spline demonstrations 5 scripted cell bench seed 7" in text(page)
    for name, phrase in [
        ("success", "95.0% 570 of 600 trials"),
        ("success", "93.0% to 96.5%"),
        ("failures", "no plan 19 3.2% dropped 8 1.3% tilted 3 0.5%"),
        ("generation", "88.0% yield: 2,200 of 2,500"),
        ("generation", "joint jump 250 10.0% margin 50 2.0% Audit: 4 of 500 accepted episodes (0.8%)"),
        ("training", "1.8 mm"),
        ("training", "best epoch 3"),
        ("time", "generate 41.3 s train 2 min 30 s"),
    ]:
        assert phrase in text(section(page, name))


ROUNDS = [
    Round(
        cell="gap-1@e6be5a",
        open_loop=True,
        episodes=list("abcde"),
        interventions=7,
        human_share=0.62,
        trials=20,
        before=9,
        after=18,
    ),
    Round(
        cell="gap-1@e6be5a",
        open_loop=False,
        episodes=["f"],
        interventions=1,
        human_share=0.3,
        trials=8,
        before=7,
        after=8,
    ),
]


def test_rounds_show_success_and_interventions():
    assert 'id="rounds"' not in render(example())
    page = render(example(cell="gap-1@e6be5a", rounds=ROUNDS))
    assert "from a gap cell, which is a simulation, not from a real robot" in page
    assert text(section(page, "rounds")).endswith(
        "Round 1 gap-1@e6be5a, open loop new corrections 5 interventions 7 time assisted 62.0% "
        "success before 9 of 20 45.0% success after 18 of 20 90.0% "
        "Round 2 gap-1@e6be5a, closed loop new corrections 1 interventions 1 time assisted 30.0% "
        "success before 7 of 8 87.5% success after 8 of 8 100.0%"
    )


def test_a_rare_rejection_is_not_rounded_away():
    words = text(section(render(example(generation=Generation(80_000, 79_999, {"margin": 1}, 0, 0))), "generation"))
    assert ">99.9% yield" in words
    assert "margin 1 <0.1%" in words


def test_map_is_to_scale_with_x_right_and_y_up():
    trials = [Trial(None, {"red": (0.3, 0.6)}), Trial("dropped", {"red": (-0.3, 0.0)})]
    chart = section(render(example(trials=trials)), "map")
    left_base, success, failure = (points(chart, style)[0] for style in ("base", "success", "failure cause-0"))
    pixels_a_metre = (success - left_base)[0] / 0.3
    assert pixels_a_metre > 100
    assert success[1] == left_base[1]
    assert failure - left_base == pytest.approx(np.array([-0.3, 0.6]) * pixels_a_metre, abs=0.5)


def test_loss_is_on_a_log_scale_and_the_best_epoch_is_marked():
    chart = section(render(example()), "training")
    train, validation = points(chart, "curve train"), points(chart, "curve validation")
    assert np.diff(train[:, 1]) == pytest.approx([55] * 3, abs=0.2)  # four decades on 220 pixels
    assert points(chart, "best")[0, 0] == validation[validation[:, 1].argmax(), 0]


def test_both_views_of_a_path_share_one_scale():
    line = np.array([[0, 0, 0.1], [0.1, 0.4, 0.3]])
    top, side = section(render(example(paths=[PathPair("reach", line, line / 2)])), "paths").split("<svg")[1:]
    from_top, from_side = (np.diff(points(view, "curve demonstrated"), axis=0)[0] for view in (top, side))
    assert np.r_[from_top, from_side] / from_top[0] == pytest.approx([1, -4, 4, -2], abs=0.02)
    assert np.diff(points(top, "curve predicted"), axis=0)[0] == pytest.approx(from_top / 2, abs=0.2)


@pytest.mark.parametrize(
    ("changes", "name", "phrase"),
    [
        ({"trials": [], "regions": {}, "arm_bases": {}}, "success", "No trials were run"),
        ({"trials": [Trial(None, {"red": (0, 0)})]}, "failures", "No trial failed."),
        ({"trials": [Trial("dropped", {})]}, "success", "0.0% 0 of 1 trial "),
        ({"generation": None}, "generation", "generated no episodes"),
        ({"generation": Generation(0, 0, {}, 0, 0)}, "generation", "generated no episodes"),
        ({"generation": Generation(9, 9, {"margin": 0}, 0, 0)}, "generation", "No episode was rejected."),
        ({"training": None, "paths": [], "animation": None, "seconds": {}}, "training", "trained no model"),
        ({"training": Training([], [], 0, 9), "model": "replay"}, "training", "The replay model learns nothing"),
        ({"training": Training([np.nan], [0.0], 0, 9)}, "training", "no curve to draw"),
        ({"training": Training([1, np.inf], [1, np.nan], 0, 9)}, "training", "best epoch 1"),
        ({"paths": [PathPair("reach", np.empty((0, 3)), np.full((5, 3), np.nan))]}, "paths", "reach top"),
    ],
)
def test_empty_and_diverged_runs_read_well(changes, name, phrase):
    markup = section(render(example(**changes)), name)
    assert phrase in text(markup)
    assert not re.search(r"nan|inf|None", markup)


def test_hull_is_closed_and_faces_outward():
    corners, triangles = hull(np.vstack([box(0.1, 0.2, 0.3), box(0.05, 0.05, 0.05)]) + 1)
    assert len(corners) == 8
    assert np.linalg.det(corners[triangles]).sum() / 6 == pytest.approx(0.1 * 0.2 * 0.3)  # the divergence theorem


def test_a_flat_piece_has_both_sides():
    corners, triangles = hull(box(0.1, 0.2, 0)[::2])
    a, b, c = corners[triangles].transpose(1, 0, 2)
    assert sorted(np.cross(b - a, c - a)[:, 2] / 2) == pytest.approx([-0.01, -0.01, 0.01, 0.01])


def test_a_long_detailed_rollout_stays_small_and_keeps_its_duration_and_its_end():
    rng = np.random.default_rng(0)
    ball = Rotation.random(500, rng=rng).apply([0.05, 0, 0])
    poses = np.hstack([rng.uniform(-0.7, 0.7, (2000, 3)), Rotation.random(2000, rng=rng).as_quat()])
    bodies = [Body("part", (0.5, 0.5, 0.5), [ball] * count, poses) for count in [2] * 20 + [30] * 4]
    page = render(example(animation=Animation(1 / 15, bodies, "")))
    assert len(page.encode()) < 1_000_000
    scene = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert (scene["frames"] - 1) * scene["period"] == pytest.approx(1999 / 15)
    assert np.array(scene["bodies"][0]["poses"][-7:]) / scene["units"] == pytest.approx(poses[-1], abs=1e-4)


def hostile_report():
    base = example()
    return example(
        **dict.fromkeys(["task", "cell", "policy", "model", "demonstrations"], HOSTILE),
        trials=[Trial(HOSTILE, {HOSTILE: (0, 0)})],
        regions={HOSTILE: (0, 1, 0, 1)},
        arm_bases={HOSTILE: (0, 0)},
        generation=Generation(2, 1, {HOSTILE: 1}, 0, 0),
        paths=[replace(base.paths[0], name=HOSTILE)],
        animation=Animation(0.1, [replace(base.animation.bodies[0], name=HOSTILE)], HOSTILE),
        seconds={HOSTILE: 1},
        rounds=[done.model_copy(update={"cell": HOSTILE}) for done in ROUNDS],
    )


def test_hostile_names_stay_text():
    page = render(hostile_report())
    assert "<img" not in page
    for name in ("failures", "rounds", "rollout", "map", "generation", "paths", "time"):
        assert HOSTILE in text(section(page, name))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and afterwards checks that it asked for nothing else and logged no error."""
    page, path = browser.new_page(viewport={"width": 380, "height": 1200}), tmp_path / "report.html"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))

    def open_report(report):
        path.write_text(render(report), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert requests == [path.as_uri()]
    assert errors == []


def picture(page):
    """The canvas as (height, width, RGB), once pending input has been drawn."""
    width, pixels = page.evaluate("""async () => {
        for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame);
        const canvas = document.getElementById("view");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [canvas.width, new TextDecoder("utf-8").decode(data.map((value) => value >> 1))];
    }""")  # seven bits a channel pass as ASCII, far faster than a list of numbers
    return np.frombuffer(pixels.encode(), np.uint8).reshape(-1, width, 4)[..., :3]


def where(image, channel):
    """The (row, column) of the pixels that are pure red, green or blue."""
    return np.argwhere((image[..., channel] > 0) & (image.sum(axis=2) == image[..., channel]))


def test_rollout_plays_pauses_scrubs_and_orbits(show):
    page = show(example())
    assert len(where(picture(page), 0)) > 0
    page.wait_for_function("before => document.getElementById('view').toDataURL() != before", arg=snapshot(page))

    page.click("#play")
    expect(page.locator("#play")).to_have_text("Play")
    paused = picture(page)
    page.wait_for_timeout(300)
    assert np.array_equal(picture(page), paused)

    page.fill("#scrubber", "1")
    early = picture(page)
    page.fill("#scrubber", "59")
    late = picture(page)
    expect(page.locator("#clock")).to_have_text("3.9 / 3.9 s")
    rise, shift = where(late, 0).mean(axis=0) - where(early, 0).mean(axis=0)
    assert rise < -50
    assert shift > 50  # +y is to the right

    page.drag_and_drop("#view", "#view", source_position={"x": 50, "y": 50}, target_position={"x": 150, "y": 80})
    assert not np.array_equal(picture(page), late)

    page.click("#play")
    expect(page.locator("#scrubber")).not_to_have_value("59")


def snapshot(page):
    return page.evaluate("document.getElementById('view').toDataURL()")


def test_nearer_surfaces_hide_farther_ones(show):
    at_rest = moving((0, 0, 0.2), (0, 0, 0.2), frames=2)
    upright = at_rest.copy()
    upright[:, 3:] = Rotation.from_euler("y", 90, degrees=True).as_quat()
    bodies = [
        Body("inside", (0, 1, 0), [box(0.1, 0.1, 0.1)], at_rest),
        Body("block", (1, 0, 0), [box(0.15, 0.15, 0.15)], at_rest),
        Body("rod", (0, 0, 1), [box(0.35, 0.02, 0.02)], upright),
        Body("under the table", (0, 1, 0), [box(0.04, 0.04, 0.04) - (0, 0, 0.24)], at_rest),
    ]
    image = picture(show(example(animation=Animation(0.1, bodies, ""))))
    block, hidden, rod = (where(image, channel) for channel in range(3))
    assert len(hidden) == 0
    rod_rows = np.unique(rod[:, 0])
    assert rod_rows.min() < block[:, 0].min()
    assert rod_rows.max() > block[:, 0].max()  # it passes through the block,
    assert np.diff(rod_rows).max() > 20  # which hides its middle,
    assert block[:, 0].min() + 5 in rod_rows  # while its top hides the far edge of the block


def test_hostile_names_stay_text_and_fit_a_narrow_window(show):
    page = show(hostile_report())
    assert page.inner_text("h1") == HOSTILE
    assert page.locator("#injected").count() == 0
    assert len(where(picture(page), 0)) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
