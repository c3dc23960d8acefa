import os
import shutil

import numpy as np
import pytest

from wsod.data.images import read_image
from wsod.data.scenes import write_scenes
from wsod.errors import UserError
from wsod.proposals import search
from wsod.proposals.store import ProposalSettings, ProposalStore


@pytest.fixture
def images(tmp_path):
    write_scenes(tmp_path, {"train": 4})
    return sorted((tmp_path / "JPEGImages").iterdir())


@pytest.fixture
def searches(monkeypatch):
    """Grows by one with each Selective Search."""
    calls, real = [], search.selective_search
    monkeypatch.setattr(
        search, "selective_search", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    return calls


def files_for(images, **settings):
    return ProposalStore(None, ProposalSettings(**settings)).files_for(images)


def test_proposals_are_made_once_and_a_stopped_pass_resumes(images, searches):
    files_for(images[:3])
    files = files_for(images)
    assert files_for(images) == files and len(searches) == 4
    for image, file in zip(images, files, strict=True):
        np.testing.assert_array_equal(np.load(file), search.selective_search(read_image(image)))


def test_a_changed_image_is_noticed_and_a_moved_one_is_found(images, searches):
    before = files_for(images)
    shutil.copy(images[1], images[0])
    assert files_for(images) == [before[1], *before[1:]] and len(searches) == 4
    write_scenes(images[0].parent.parent, {"train": 1}, seed=1)
    assert files_for(images)[0] not in before and len(searches) == 5


def test_changed_settings_are_noticed(images, searches, monkeypatch):
    assert len(np.load(files_for(images)[0])) > 5
    assert len(np.load(files_for(images, max_boxes=5)[0])) == 5
    files_for(images, max_side=64)
    monkeypatch.setattr(search, "VERSION", search.VERSION + 1)
    files_for(images)
    assert len(searches) == 16


@pytest.mark.parametrize("length", [0, 20, 140])
def test_a_cut_file_is_made_again(images, length):
    file = files_for(images)[0]
    whole = file.read_bytes()
    file.write_bytes(whole[:length])
    assert files_for(images)[0].read_bytes() == whole


def test_all_unreadable_images_are_named_and_the_rest_kept(images, searches):
    images[0].write_bytes(images[0].read_bytes()[:2000])
    images[2].write_text("not a picture")
    with pytest.raises(UserError, match=f"(?s){images[0].name}.*{images[2].name}"):
        files_for(images)
    files_for(images[1::2])
    assert len(searches) == 2


def test_what_a_killed_pass_left_is_removed_once_it_is_old(images):
    folder = files_for(images[:1])[0].parent
    old, fresh = folder / ".old.npy.1.partial", folder / ".fresh.npy.2.partial"
    old.touch(), fresh.touch()
    os.utime(old, (0, 0))
    files_for(images)
    assert fresh.exists() and not old.exists()
