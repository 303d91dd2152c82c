"""Scripts and switches, from their ConfigMaps to the snapshot and the statuses."""

import msgspec
import pytest
from render_cluster import key_of

from e2e.harness.manifests import HOST, ingress, platform_policy, policy, scripts
from phasegate_core.inspection import ScriptFailure
from phasegate_core.snapshot import Snapshot, Switch
from phasegate_operator.render import Memory, Renderer, Settings
from phasegate_operator.render.scripts import REVISIONS

GOOD = "def access(ctx): pass"
STEP = {"script": {"name": "hook"}}


class World:
    def __init__(self, *objects, memory=None):
        self.renderer, self.snapshot = Renderer(Settings(), memory), Snapshot()
        self.objects, self.statuses, self.saved = {}, {}, None
        self.apply(ingress(), *objects)

    def apply(self, *objects, gone=()):
        changes = {key_of(each): each for each in objects} | dict.fromkeys(map(key_of, gone))
        self.objects |= changes
        rendered = self.renderer.render(changes, 0)
        self.statuses |= rendered.statuses
        if rendered.memory_changed:
            self.saved = msgspec.json.encode(self.renderer.memory())
        return self.snapshot.apply(rendered.update)

    def restarted(self):
        memory = msgspec.json.decode(self.saved, type=Memory)
        return World(*filter(None, self.objects.values()), memory=memory)

    def problems(self, name):
        statuses = [status for key, status in self.statuses.items() if key.name == name and status]
        return [f"{p.reason} {p}" for status in statuses for p in status.problems]

    @property
    def is_closed(self):
        return bool(self.snapshot.hosts[HOST].locations[0].closed)

    @property
    def sources(self):
        script = self.snapshot.scripts["hook"]
        return [script.sources[each.modules["hook"]] for each in script.revisions]


def test_a_location_is_closed_whenever_its_script_is_absent():
    world = World(policy("guard", access=[STEP]))
    assert world.is_closed
    assert "key hook.py of a ConfigMap in namespace phasegate" in world.problems("guard")[0]
    world.apply(scripts(hook=GOOD))
    assert not world.is_closed and not world.problems("guard")
    world.apply(gone=[scripts()])
    assert world.is_closed and not world.snapshot.scripts
    assert not world.renderer.memory().scripts.sources


def test_an_absent_log_script_closes_nothing():
    world = World(platform_policy(access=[{"require": "true"}], log=[STEP]))
    assert not world.is_closed and world.snapshot.policies
    assert "script hook was not found" in world.problems("platform")[0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def log(ctx): pass", "script hook has no access hook; its hooks: log"),
        ("def access(ctx): open('f')", "script hook is refused: hook.py: line 1: open blocks"),
    ],
)
def test_a_script_that_cannot_run_closes_its_locations_and_says_why(source, cause):
    world = World(policy("guard", access=[STEP]))
    world.apply(scripts(hook=source))
    assert world.is_closed
    assert f"InvalidRef spec.access[0].script.name: {cause}" in world.problems("guard")[0]


def test_a_broken_edit_keeps_the_last_good_revision_across_restarts():
    world = World(platform_policy(access=[STEP]), scripts(hook=GOOD, other=GOOD))
    change = world.apply(scripts(hook="def access(ctx) pass", other=GOOD + " # new"))
    assert list(change.scripts) == ["other"] and not change.policies and not change.hosts
    for each in (world, world.restarted()):
        assert each.sources == [GOOD] and not each.is_closed
        assert each.problems("scripts") == [
            "Invalid data.hook.py: line 1: expected ':'",
            "LastGoodRevision data.hook.py: the last good revision of this script stays in force",
        ]
    world.apply(scripts(hook=GOOD))
    assert not world.problems("scripts")


def test_what_proxies_cannot_load_is_reported_and_never_displaces_what_they_run():
    world = World(policy("guard", access=[STEP]), scripts(hook=GOOD))

    def newest():
        return world.snapshot.scripts["hook"].revisions[0].modules["hook"]

    def report(running):
        failure = ScriptFailure(digest=newest(), cause="no numpy", running=running)
        world.renderer.note_script_failures({"hook": failure})
        world.apply()

    good = newest()
    for number in range(REVISIONS + 2):
        world.apply(scripts(hook=f"import numpy # {number}\n{GOOD}"))
        assert not world.problems("scripts")
        report(good)
    assert world.restarted().sources[1] == GOOD
    assert [each.split()[0] for each in world.problems("scripts")] == [
        "Invalid",
        "LastGoodRevision",
    ]
    assert not world.problems("guard")
    report(None)
    assert world.problems("scripts") == ["Invalid data.hook.py: does not load: no numpy"]
    assert "script hook does not load: no numpy" in world.problems("guard")[0]


def test_earlier_revisions_are_bounded_in_number_and_size():
    world = World()
    for number in range(REVISIONS + 2):
        world.apply(scripts(hook=f"{GOOD} # {number}"))
    assert [int(source.split("#")[1]) for source in world.sources] == [9, 8, 7, 6, 5, 4, 3, 2]
    for number in range(REVISIONS):
        world.apply(scripts(hook=f"{GOOD} # {str(number) * 250_000}"))
    assert len(world.sources) == 4


def test_only_labelled_config_maps_of_the_controllers_namespace_count():
    tenants, unlabelled = scripts("theirs", hook=GOOD), scripts("plain", hook=GOOD)
    tenants["metadata"]["namespace"] = "demo"
    del unlabelled["metadata"]["labels"]
    world = World(policy(access=[STEP]), tenants, unlabelled)
    assert world.is_closed
    assert "only from namespace phasegate" in world.problems("theirs")[0]


def test_a_name_stays_with_the_config_map_that_had_it():
    world = World(scripts("b", hook=GOOD))
    world.apply(scripts("a", hook=GOOD + " # a"))
    assert world.restarted().sources == world.sources == [GOOD]
    assert "in ConfigMap b is used instead" in world.problems("a")[0]
    world.apply(gone=[scripts("b")])
    assert world.sources[0].endswith("# a") and not world.problems("a")


def test_switches_are_typed_and_a_faulty_one_spoils_no_other():
    config_map = scripts("phasegate-dict-features")
    config_map["metadata"]["labels"] = {"phasegate.dev/dict": "true"}
    config_map["data"] = {
        "off": "false\n",
        "text": "007",
        "timed": '{"value": 2.5, "expires": "1970-01-01T01:00:00Z"}',
        "typo": '{"value": true, "expire": "1970-01-01T01:00:00Z"}',
    }
    world = World(config_map)
    assert world.snapshot.switches["features"] == {
        "off": Switch(value=False),
        "text": Switch(value="007"),
        "timed": Switch(value=2.5, expires=3600),
    }
    assert "data.typo: is not like" in world.problems("phasegate-dict-features")[0]
    world.apply(gone=[config_map])
    assert not world.snapshot.switches


@pytest.mark.parametrize(
    "edit",
    [
        {"hook": "def log(ctx): pass"},
        {"hook": "def judge(ctx): pass"},
        {"hoko": GOOD},
        {"hook": "access = None"},
        {"hook": "access: object = 'off'\ndef log(ctx): pass"},
    ],
)
def test_an_edit_that_drops_the_platforms_hook_closes_nothing(edit):
    world = World(scripts(hook=GOOD), platform_policy(access=[STEP]))
    world.apply(scripts(**edit))
    name = scripts()["metadata"]["name"]
    for each in (world, world.restarted()):
        assert not each.is_closed and each.sources == [GOOD]
        assert "has no access hook, which a platform policy runs" in str(each.problems(name))
        assert "LastGoodRevision" in str(each.problems(name))
    world.apply(platform_policy(access=[{"require": "true"}]))
    assert not world.problems(name)
    assert "hook" not in world.snapshot.scripts or world.sources[0] != GOOD
