from typing import Annotated, Any

import pytest
import yaml

from phasegate_core.spec.fields import DataRef, ServiceRef, Spec, checked
from phasegate_core.spec.policy import PolicySpec
from phasegate_core.spec.validation import Reading


def read(text):
    return Reading(PolicySpec, {"targetRefs": [{"name": "app"}], **yaml.safe_load(text)}, "spec")


@pytest.mark.parametrize(
    ("text", "field", "message"),
    [
        ("acess: []", "acess", "did you mean access?"),
        ("access: [{ratelimit: {requests: 1, per: 1s}}]", "access[0].ratelimit", "rateLimit?"),
        ("rewrite: [{require: 'true'}]", "rewrite[0].require", "belongs under access"),
        ("access: [{jwt: }]", "access[0]", "needs one of"),
        ("access: [null]", "access[0]", "must be a mapping, not null"),
        ("access: {require: 'true'}", "access", "must be a list, not a mapping"),
        ("access: [{require: true}]", "access[0].require", "put it in quotes"),
        ("access: [{require: response.status == 1}]", "access[0].require", "only in the response"),
        ("access: [{rateLimit: {requests: 1}}]", "access[0].rateLimit.per", "is required"),
        ("access: [{throttle: {rate: 1, per: 1w}}]", "access[0].throttle.per", "not a duration"),
        ("access: [{throttle: {rate: 0}}]", "access[0].throttle.rate", "at least 1"),
        ("access: [{throttle: {rate: true}}]", "access[0].throttle.rate", "whole number"),
        ("priority: 99999999999999999999", "priority", "at most"),
        ('access: [{set: {"a\\n": "1"}}]', "access[0].set.a\n", "must match"),
        ("rewrite: [{headers: {set: {a b: c}}}]", "rewrite[0].headers.set.a b", "only letters"),
        ("rewrite: [{redirect: {to: /, status: 200}}]", "rewrite[0].redirect.status", "one of 301"),
        ("rewrite: [{path: {regex: (, to: /}}]", "rewrite[0].path.regex", "not a valid"),
        (r"rewrite: [{path: {regex: (.), to: '/\1'}}]", "rewrite[0].path.to", "as $1 to $9"),
        ("rewrite: [{path: {regex: (.), to: '/${1}'}}]", "rewrite[0].path.to", "as $1 to $9"),
        ("rewrite: [{path: {regex: '(?<a>.)', to: /$a}}]", "rewrite[0].path.to", "as $1 to $9"),
        ("rewrite: [{path: {prefix: /a/*, to: /}}]", "rewrite[0].path", "need `regex`"),
        ("rewrite: [{path: {prefix: /a, to: /$1}}]", "rewrite[0].path", "need `regex`"),
        ("targetRefs: []", "targetRefs", "1 or more"),
    ],
)
def test_a_mistake_is_named_once(text, field, message):
    ((found_field, found_message),) = read(text).mistakes
    assert found_field == f"spec.{field}"
    assert message in found_message


def test_every_mistake_is_found():
    reading = read("{priority: a, access: [{require: '1 +'}, {require: '2'}], log: 1}")
    fields = ["spec.priority", "spec.access[0].require", "spec.access[1].require", "spec.log"]
    assert [field for field, _ in reading.mistakes] == fields


def test_nulls_are_absent_and_checks_know_their_phase():
    reading = read("{access: null, response: [{when: response.status == 200, compress: {}}]}")
    assert not reading.mistakes and reading.value.access == []


def test_references_are_found_with_their_paths():
    reading = read("""
        access: [{jwt: {secretRef: {name: keys, key: a}}}]
        content: {proxy: {mirror: {service: {name: copy, port: 80}}}}
    """)
    assert [path for path, _ in reading.find(DataRef)] == ["spec.access[0].jwt.secretRef"]
    assert [ref.name for _, ref in reading.find(ServiceRef)] == ["copy"]
    ((field, message),) = reading.secret_mistakes({"keys/a": b"short"})
    assert field == "spec.access[0].jwt.secretRef" and "32 bytes" in message


class Nested(Spec, frozen=True, kw_only=True):
    inner: "list[Nested] | None" = None
    params: dict[str, Any] | None = None
    amount: int | Annotated[str, checked(lambda text, _: 1 / len(text))] = 0


def test_recursive_free_form_and_union_fields():
    data = {"inner": [{"amount": 1}, {"amount": "x"}], "params": {"a": [1.5, None]}}
    expected = Nested(inner=[Nested(amount=1), Nested(amount="x")], params={"a": [1.5, None]})
    assert Reading(Nested, data).value == expected


def test_a_check_that_crashes_is_a_mistake():
    mistakes = Reading(Nested, {"amount": ""}).mistakes
    assert mistakes == [("amount", "could not be checked (ZeroDivisionError)")]
