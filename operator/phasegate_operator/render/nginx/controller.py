"""ingress-nginx's controller ConfigMap: defaults for annotations, and one policy for all."""

from collections.abc import Mapping
from typing import Any

from phasegate_core.spec.policy import ResponseStep, RewriteStep
from phasegate_core.spec.validation import Reading
from phasegate_operator.render.interface import NginxSettings, ObjectKey, Problem, Settings
from phasegate_operator.render.nginx import redirects, upstream, variables
from phasegate_operator.render.nginx.draft import PRIORITY
from phasegate_operator.render.nginx.keys import BROKEN, KEYS, setting, why_ignored
from phasegate_operator.render.objects import Data, texts
from phasegate_operator.render.routes import DerivedPolicy

_FOR_BACKENDS = {
    "X-Forwarded-Scheme": "{{ request.scheme }}",
    "X-Scheme": "{{ request.scheme }}",
    "X-Original-Forwarded-For": "{{ request.originalHeaders['x-forwarded-for'] }}",
    "X-Original-Forwarded-Host": "{{ request.originalHeaders['x-forwarded-host'] }}",
}


class ControllerConfig:
    def __init__(self, settings: Settings, last_good: Mapping[str, str]) -> None:
        self._key = settings.nginx.config_map
        self.last_good = dict(last_good)
        self.values: dict[str, Any] = {}
        """By key. `BROKEN` holds the key of a guard that cannot be applied."""
        self.problems: list[Problem] = []
        self.needs: list[ObjectKey] = []
        self.policy = DerivedPolicy("nginx", {}, {})

    def read(self, data: Data) -> bool:
        """Returns whether `values` changed."""
        self.problems, self.needs = [], [self._key]
        written = texts(data[self._key]) if self._key in data else self.last_good
        # It goes when ingress-nginx is uninstalled, which must not open what it guarded.
        if self._key not in data and written:
            message = "was not found, so its last values stay in force; an empty one drops them"
            self.problems.append(Problem("warning", "LastGoodRevision", "", message))
        elif self._key not in data and self._key != NginxSettings().config_map:
            self.problems.append(Problem("warning", "RefNotFound", "", "was not found"))
        before, earlier = self.values, self.last_good
        self.values, self.last_good = {}, {}
        for key, text in written.items():
            if text:
                if why := why_ignored(key, text):
                    self.problems.append(Problem("warning", "Unsupported", f"data.{key}", why))
                self._take(key, text, earlier.get(key))
        self.policy = self._shared_policy(data)
        return before != self.values

    def _take(self, key: str, text: str, earlier: str | None) -> None:
        field = f"data.{key}"
        if key not in KEYS:
            return
        try:
            self.values[key], self.last_good[key] = KEYS[key].parse(text), text
        except ValueError as error:
            self.problems.append(Problem("error", "Invalid", field, str(error)))
            if earlier:
                message = "its last good value stays in force"
                self.problems.append(Problem("warning", "LastGoodRevision", field, message))
                self._take(key, earlier, None)
            elif KEYS[key].guard:
                self.values[BROKEN] = key

    def _value(self, key: str) -> Any:
        return setting(self.values, key)

    def _shared_policy(self, data: Data) -> DerivedPolicy:
        value = self._value
        request: dict[str, Any] = {
            "remove": ["Proxy"],
            "set": _FOR_BACKENDS | self._headers("proxy-set-headers", data),
        }
        if not value("enable-underscores-in-headers"):
            request["removeUnderscored"] = True
        hidden = [*(value("hide-headers") or ()), *([] if value("server-tokens") else ["Server"])]
        added = self._headers("add-headers", data)
        response: list[dict[str, Any]] = [{"headers": {"remove": hidden, "set": added}}]
        if value("hsts"):
            hsts = f"max-age={value('hsts-max-age')}"
            hsts += "; includeSubDomains" * value("hsts-include-subdomains")
            hsts += "; preload" * value("hsts-preload")
            headers = {"set": {"Strict-Transport-Security": hsts}}
            response.append({"when": "request.scheme == 'https'", "headers": headers})
        switches = (("br", "enable-brotli"), ("gzip", "use-gzip"))
        if encodings := [encoding for encoding, key in switches if value(key)]:
            types = value("gzip-types")
            compress = {"encodings": encodings, "minSize": value("gzip-min-length")}
            response.append({"compress": compress | {"types": types and ["text/html", *types]}})
        spec = {
            "targetRefs": [{"kind": "IngressClass"}],
            "priority": PRIORITY,
            "rewrite": [{"headers": request}],
            "content": {"proxy": upstream.defaults(value)},
            "response": response,
            "tls": redirects.https_settings(
                int(value("http-redirect-code")),
                names_port=value("use-port-in-redirects"),
                trims=True,
            ),
            "log": [{"silence": True}] if value("disable-access-log") else [],
        }
        origins = {"spec.rewrite": "data.proxy-set-headers", "spec.response": "data.add-headers"}
        return DerivedPolicy("nginx", spec, origins)

    def _headers(self, key: str, data: Data) -> dict[str, str]:
        if not (reference := self._value(key)):
            return {}
        namespace, _, name = reference.rpartition("/")
        self.needs.append(source := ObjectKey("ConfigMap", namespace or self._key.namespace, name))
        field, headers = f"data.{key}", {}
        if source not in data:
            self.problems.append(
                Problem("warning", "RefNotFound", field, f"{source} was not found")
            )
        for header, text in texts(data.get(source, {})).items():
            try:
                template = variables.template(text)
                _check_header(header, template, after_response=key == "add-headers")
                headers[header] = template
            except ValueError as error:
                message = f"{header[:100]} is left out: {error}"
                self.problems.append(Problem("warning", "InvalidRef", field, message))
        return headers


def _check_header(name: str, template: str, *, after_response: bool) -> None:
    """One bad header must not break the policy that every location has."""
    step_type = ResponseStep if after_response else RewriteStep
    if mistakes := Reading(step_type, {"headers": {"set": {name: template}}}).mistakes:
        _, message = mistakes[0]
        raise ValueError(message)
