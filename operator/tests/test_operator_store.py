import random

import pytest

from phasegate_operator.kube.api import key_of
from phasegate_operator.render import ObjectKey
from phasegate_operator.watching.store import Held, Store
from phasegate_operator.watching.watches import Scope

SCOPE = Scope("Ingress", "")


def manifest(name, version, **metadata):
    return {
        "metadata": {"namespace": "demo", "name": name, "resourceVersion": str(version), **metadata}
    }


def as_list(objects):
    return {key_of("Ingress", each): Held.of(each) for each in objects}


@pytest.mark.parametrize("seed", range(60))
def test_any_overlap_of_lists_and_lagging_events_ends_at_the_truth(seed):
    chance = random.Random(seed)
    store, truth, followed = Store([SCOPE]), {}, {}
    events, listing, version = [], None, 1

    def take_changes():
        followed.update(store.take_changes().items())

    for _ in range(60):
        action = chance.random()
        if action < 0.45:
            version += 1
            name = chance.choice("abc")
            deleted = name in truth and chance.random() < 0.5
            events.append((manifest(name, version), deleted))
            truth[name] = manifest(name, version)
            if deleted:
                del truth[name]
        elif action < 0.75 and events:
            store.observe("Ingress", *events.pop(0))
        elif action < 0.85:
            if chance.random() < 0.5:
                events.clear()  # The watch expired.
            store.begin_list(SCOPE)  # A list that was under way has failed.
            listing = as_list(truth.values()), version
        elif listing:
            store.finish_list(SCOPE, *listing)
            listing = None
        take_changes()
    for event in events:
        store.observe("Ingress", *event)
    if listing:
        store.finish_list(SCOPE, *listing)
    take_changes()

    assert {key.name: each for key, each in followed.items() if each} == truth


def test_an_object_that_was_deleted_during_a_list_stays_deleted():
    store = Store([SCOPE])
    store.begin_list(SCOPE)
    store.observe("Ingress", manifest("a", 6), deleted=True)
    store.finish_list(SCOPE, as_list([manifest("a", 4)]), 5)
    store.observe("Ingress", manifest("a", 4), deleted=False)
    assert store.get(ObjectKey("Ingress", "demo", "a")) is None


def test_a_list_from_a_restored_cluster_wins_over_higher_versions():
    store = Store([SCOPE])
    store.observe("Ingress", manifest("a", 900), deleted=False)
    store.begin_list(SCOPE)
    store.finish_list(SCOPE, as_list([manifest("a", 4)]), 5)
    assert list(store.take_everything().values()) == [manifest("a", 4)]


def test_changes_that_are_held_back_come_later():
    store = Store([SCOPE])
    store.observe("Ingress", manifest("a", 1), deleted=False)
    assert not store.take_changes(but_kinds=["Ingress"])
    assert list(store.take_changes().values()) == [manifest("a", 1)]


def test_bookkeeping_is_not_kept():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "kept": "yes"}
    held = Held.of(manifest("a", 1, managedFields=[{}], annotations=annotations))
    assert held.manifest() == manifest("a", 1, annotations={"kept": "yes"})
