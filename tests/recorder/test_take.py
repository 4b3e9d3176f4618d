import numpy as np
import pytest

from bus_tools import image, state
from making import demonstration
from vital.episodes import log
from vital.episodes.convert import scene_text
from vital.errors import VitalError
from vital.store.workspace import Workspace
from vital_recorder.take import Take, draft_path, drafts, recover

ITEM = "stacking-e1"


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "episodes").mkdir()
    return Workspace(tmp_path)


def killed_draft(workspace):
    """Its bytes, and its size at each flush, before each of which came ten more states and an image."""
    shown, draft = demonstration("stacking"), draft_path(workspace, ITEM)
    take = Take(draft, workspace.path("episodes", ITEM), shown.header, shown.task.text, scene_text(shown.scene))
    sizes = [draft.stat().st_size]
    for i in range(40):
        take.add("/robot/state", state(i))
        if i % 10 == 9:
            take.add("/camera/head", image(i, (16, 16)))
            take.flush()
            sizes.append(draft.stat().st_size)
    take.close()
    return draft.read_bytes(), sizes


@pytest.mark.parametrize("tail", [b"", bytes(4096), b"\x06" * 64], ids=["torn", "zeros", "rubbish"])
def test_a_draft_cut_anywhere_gives_back_all_that_was_flushed(workspace, tail):
    (data, sizes), path = killed_draft(workspace), workspace.path("episodes", ITEM)
    for cut in (*sizes, *np.random.default_rng(0).integers(sizes[0], len(data), 30)):
        draft_path(workspace, ITEM).write_bytes(data[:cut] + tail)
        recover(workspace, ITEM, "recorder_killed")
        kept = [message.time for _, message in log.read_messages(path, ["/robot/state"])]
        assert kept == list(range(len(kept)))
        assert len(kept) >= 10 * sum(size <= cut for size in sizes[1:])
        assert (log.read_header(path).failure, list(path.parent.iterdir())) == ("interrupted", [path])
        path.unlink()


def test_a_draft_without_a_header_is_listed_as_damaged_and_an_empty_one_goes(workspace):
    data, _ = killed_draft(workspace)
    for cut in (0, 100):
        draft_path(workspace, ITEM).write_bytes(data[:cut])
        recover(workspace, ITEM, "recorder_killed")
        assert (drafts(workspace), workspace.ids("episodes")) == ([], [ITEM] if cut else [])
    with pytest.raises(VitalError, match="damaged"):
        log.read_header(workspace.path("episodes", ITEM))
