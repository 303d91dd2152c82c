import asyncio
import itertools
import shutil

import pytest

from e2e.harness import manifests as m
from phasegate_core.snapshot import Snapshot
from phasegate_operator.files import ManifestError
from phasegate_operator.files.source import FileSource
from phasegate_operator.render import Settings

SETTINGS = Settings(ingress_class=None, backends={"web": (("127.0.0.1", 1),)})


def site(*names):
    return m.to_yaml([m.ingress(name, f"{name}.example.com") for name in names])


class Serving:
    def __init__(self, *paths):
        self.paths = paths
        self.snapshot, self.events = Snapshot(), asyncio.Queue()

    async def __aenter__(self):
        source = FileSource(self.paths, SETTINGS, lambda found: self.events.put_nowait(str(found)))
        self.task = asyncio.create_task(source(self.apply))
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def apply(self, update):
        self.snapshot.apply(update)
        self.events.put_nowait({name.partition(".")[0] for name in self.snapshot.hosts if name})

    async def next(self):
        """The next report, or the hosts served after the next update."""
        return await asyncio.wait_for(self.events.get(), 30)


async def test_a_file_keeps_its_last_good_contents(tmp_path):
    file = tmp_path / "site.yaml"
    file.write_text(site("a"))
    async with Serving(file) as serving:
        assert await serving.next() == {"a"}
        for spoil in (lambda: file.write_text("a: ["), lambda: file.write_text(""), file.unlink):
            spoil()
            report = await serving.next()
            assert report.startswith(str(file)) and report.endswith("stay in force")
        (tmp_path / "new").write_text(site("b"))
        (tmp_path / "new").rename(file)
        assert await serving.next() == {"b"}


async def test_a_folder_gains_and_loses_files(tmp_path):
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "a.yaml").write_text(site("a"))
    for ignored in (".a.yaml.swp", ".#a.yaml", "a.yaml~", "README.md"):
        (folder / ignored).write_text("[")
    (folder / "loop").symlink_to(folder)
    async with Serving(folder) as serving:
        assert await serving.next() == {"a"}
        (folder / "more").mkdir()
        (folder / "more/b.yml").write_text(site("b"))
        assert await serving.next() == {"a", "b"}
        (folder / "a.yaml").unlink()
        assert await serving.next() == {"b"}
        folder.rename(tmp_path / "moved")
        assert "stay in force" in await serving.next()


async def test_a_config_map_mount(tmp_path):
    def mount(revision, text):
        (tmp_path / revision).mkdir()
        (tmp_path / revision / "site.yaml").write_text(text)
        (tmp_path / "..data_tmp").symlink_to(revision)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    mount("..1", site("a"))
    (tmp_path / "site.yaml").symlink_to("..data/site.yaml")
    async with Serving(tmp_path) as serving:
        assert await serving.next() == {"a"}
        mount("..2", site("b"))
        shutil.rmtree(tmp_path / "..1")
        assert await serving.next() == {"b"}


async def test_nothing_is_served_if_a_file_is_unreadable_at_the_start(tmp_path):
    (tmp_path / "site.yaml").write_text(site("a"))
    (tmp_path / "guards.yaml").write_text("a: [")
    async with Serving(tmp_path, tmp_path / "absent.yaml") as serving:
        with pytest.raises(ManifestError, match=r"guards.yaml: line 2.*\n.*absent.yaml: No such"):
            await serving.task
        assert serving.events.empty()


async def test_a_file_that_never_rests_holds_up_no_other(tmp_path):
    async def scribble():
        for count in itertools.count():
            (tmp_path / "restless.yaml").write_text(f"# {count}")
            await asyncio.sleep(0.02)

    async with Serving(tmp_path) as serving:
        assert await serving.next() == set()
        scribbler = asyncio.create_task(scribble())
        (tmp_path / "a.yaml").write_text(site("a"))
        assert await serving.next() == {"a"}
        scribbler.cancel()
