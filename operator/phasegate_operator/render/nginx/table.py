"""Every annotation of ingress-nginx. Translation and docs/nginx-annotations.md both read this."""

from functools import partial

from phasegate_operator.render.nginx import values as v
from phasegate_operator.render.nginx.row import Row

_Guard = partial(Row, guard=True)
_Routing = partial(Row, routing=True)
_Unneeded = partial(Row, support="unneeded")
_Unsupported = partial(Row, parse=v.text, support="unsupported")
_Cookie = partial(Row, needs="`affinity: cookie`")
_Canary = partial(Row, needs="`canary: true`", routing=True)
_Cors = partial(Row, needs="`enable-cors: true`")
_Auth = partial(Row, needs="`auth-url`")
_ClientTls = partial(Row, needs="`auth-tls-secret`")
_BackendTls = partial(Row, needs="a `backend-protocol` with TLS, and `proxy-ssl-secret`")
_Global = partial(Row, needs="`global-rate-limit`", guard=True)

_OWN_NAMESPACE = "It must be in the Ingress's namespace."
_RETRY_WORDS = ("error", "timeout", "invalid_header", "non_idempotent", "off")
_RETRY_STATUSES = (f"http_{status}" for status in (403, 404, 429, 500, 502, 503, 504))
_VERIFIED = "An HTTPS service must have a certificate of a public authority."
_NO_WAF = "There is no web application firewall."

# fmt: off
SECTIONS: dict[str, list[Row]] = {
    "Paths and hosts": [
        Row("rewrite-target", v.line,
            "Replaces the whole path; `$1` to `$9` are the groups of the rule's path. Implies "
            "`use-regex`. A URL answers 302.",
            differs="The client's escapes, such as `%2F`, reach the backend as they were sent.",
            differs_if=r"\$", guard=True),
        _Routing("use-regex", v.boolean,
                 "Every path that the namespace has on the host becomes a pattern.", "false"),
        _Routing("app-root", v.path, "Redirects `/` of the host to this path, with 302."),
        Row("x-forwarded-prefix", v.line, "Sets `X-Forwarded-Prefix`.", needs="`rewrite-target`"),
        _Routing("server-alias", v.listed(v.host),
                 "More names for the whole host. A name with rules of its own keeps them."),
    ],
    "Redirects": [
        Row("ssl-redirect", v.boolean, "Redirects HTTP to HTTPS if the host has a `tls` entry.",
            "true", key="ssl-redirect"),
        Row("force-ssl-redirect", v.boolean, "Redirects HTTP to HTTPS even if it has none.",
            "false", key="force-ssl-redirect"),
        Row("preserve-trailing-slash", v.boolean, "If false, that redirect drops a final slash.",
            "false"),
        Row("use-port-in-redirects", v.boolean, "That redirect names port 443.", "false",
            key="use-port-in-redirects"),
        _Guard("permanent-redirect", v.location, "Answers with a redirect to this URL."),
        Row("permanent-redirect-code", v.between(300, 308),
            "Its status. 300, 304, 305 and 306 become 302.", "301", needs="`permanent-redirect`"),
        _Guard("temporal-redirect", v.location, "The same, and it wins if both are set."),
        Row("temporal-redirect-code", v.between(300, 307), "Its status, likewise.", "302",
            needs="`temporal-redirect`"),
        _Routing("from-to-www-redirect", v.boolean,
                 "Redirects the host's twin, with or without `www.`, to the host.", "false"),
        _Routing("relative-redirects", v.boolean,
                 "The redirect from `/a` to a rule's `/a/` names no host.", "false",
                 needs="compatibility mode", key="relative-redirects"),
    ],
    "Backend connections": [
        Row("proxy-body-size", v.size, "Larger request bodies get 413. 0 is no limit.", "1m",
            key="proxy-body-size"),
        Row("backend-protocol", v.one_of("HTTP", "HTTPS", "AUTO_HTTP", "GRPC", "GRPCS", "FCGI"),
            "HTTP, HTTPS, GRPC, GRPCS, or AUTO_HTTP for the client's scheme. FCGI closes the "
            "Ingress."),
        Row("proxy-connect-timeout", v.between(1, 10**9), "Seconds to wait for a connection.", "5",
            key="proxy-connect-timeout"),
        Row("proxy-read-timeout", v.between(1, 10**9),
            "The longest silence from the backend, WebSockets and gRPC included.", "60",
            key="proxy-read-timeout"),
        Row("proxy-send-timeout", v.between(1, 10**9),
            "The longest time that the backend may take none of a request's body.", "60",
            key="proxy-send-timeout"),
        Row("proxy-next-upstream", v.listed(v.one_of(*_RETRY_WORDS, *_RETRY_STATUSES)),
            "What makes a request go to another endpoint.", "error timeout",
            differs="Once sent, only GET, HEAD and OPTIONS are repeated, whatever "
            "`non_idempotent` says. Only `off` stops retries after connection errors.",
            differs_if=r"non_idempotent|^(?!.*\b(error|off)\b)",
            key="proxy-next-upstream"),
        Row("proxy-next-upstream-tries", v.number, "Attempts in all, up to 10. 0 means 10.", "3",
            key="proxy-next-upstream-tries"),
        Row("proxy-next-upstream-timeout", v.number,
            "Seconds after which no new attempt starts. 0 is no limit.", "0",
            key="proxy-next-upstream-timeout"),
        Row("proxy-http-version", v.one_of("1.0", "1.1"), "The version spoken to the backend.",
            "1.1", differs="A chunked body or an upgrade is always sent as 1.1.", differs_if="0",
            key="proxy-http-version"),
        Row("upstream-vhost", v.line, "Replaces `Host`. `X-Forwarded-Host` keeps the client's."),
        _Routing("service-upstream", v.boolean, "Sends to the Service's cluster IP.", "false",
                 key="service-upstream"),
        Row("connection-proxy-header", v.one_of("keep-alive", "close", "upgrade"),
            "The `Connection` header sent to the backend.",
            differs="A request that asks for an upgrade always gets `Connection: upgrade`, and "
            "no other does.", differs_if="(?i)upgrade|close"),
    ],
    "Balancing and affinity": [
        Row("load-balance", v.one_of("round_robin", "ewma"), "How an endpoint is chosen.",
            "round_robin", needs="the absence of `upstream-hash-by`", key="load-balance"),
        Row("upstream-hash-by", v.line, "Chooses the endpoint by a consistent hash of this text.",
            differs="The hash is another one, so keys move once when you switch."),
        Row("upstream-hash-by-subset", v.boolean,
            "The hash chooses a group of endpoints, and chance one of them.", "false",
            needs="`upstream-hash-by`"),
        Row("upstream-hash-by-subset-size", v.between(1, 64), "Endpoints in a group.", "3",
            needs="`upstream-hash-by-subset`"),
        Row("affinity", v.one_of("cookie"), "Keeps a client on one endpoint with a cookie.",
            differs="Cookies that ingress-nginx issued are replaced, so sessions move once when "
            "you switch."),
        _Cookie("affinity-mode", v.one_of("balanced", "persistent"),
                "`balanced` moves some clients to new endpoints; `persistent` moves none.",
                "balanced"),
        _Canary("affinity-canary-behavior", v.one_of("sticky", "legacy"),
                "With `legacy`, the affinity cookie does not keep a client on the canary.",
                "sticky"),
        _Cookie("session-cookie-name", v.token, "The cookie's name.", "INGRESSCOOKIE"),
        _Cookie("session-cookie-max-age", v.between(1, 10**9), "Its `Max-Age`."),
        _Cookie("session-cookie-expires", v.between(1, 10**9), "Seconds until its `Expires`."),
        _Cookie("session-cookie-path", v.matching(r"/[!-:<-~]*", "a path"),
                "Its `Path`. By default the rule's path, or `/` if that is a pattern."),
        _Cookie("session-cookie-domain", v.server_name, "Its `Domain`."),
        _Cookie("session-cookie-samesite", v.one_of("None", "Lax", "Strict"), "Its `SameSite`."),
        _Cookie("session-cookie-secure", v.boolean, "Marks it `Secure` over HTTP too.", "false"),
        Row("session-cookie-conditional-samesite-none", v.boolean,
            "Leaves `SameSite=None` out for the old browsers that mishandle it.", "false",
            needs="`session-cookie-samesite: None`"),
        _Cookie("session-cookie-change-on-failure", v.boolean,
                "If false, a request whose endpoint fails is not sent to another one.", "false",
                differs="A client still moves once its endpoint is ejected for failing."),
    ],
    "Canaries": [
        _Routing("canary", v.boolean,
                 "The Ingress takes a share of the same host and path from another one in its "
                 "namespace, whose annotations and policies apply.", "false"),
        _Canary("canary-by-header", v.token,
                "A header whose value `always` or `never` decides."),
        Row("canary-by-header-value", v.line, "That header's value that chooses the canary.",
            needs="`canary-by-header`", routing=True),
        Row("canary-by-header-pattern", v.regex, "The same, as a pattern.",
            needs="`canary-by-header` and no `canary-by-header-value`", routing=True),
        _Canary("canary-by-cookie", v.token,
                "A cookie whose value `always` or `never` decides next."),
        _Canary("canary-weight", v.number, "The canary's share of the other requests.", "0"),
        _Canary("canary-weight-total", v.number, "What that share is out of; 100 or more.", "100"),
    ],
    "CORS": [
        Row("enable-cors", v.boolean,
            "Answers OPTIONS from allowed origins before any guard, and sets CORS headers on "
            "other responses, refusals included.", "false"),
        _Cors("cors-allow-origin", v.listed(v.text), "Origins; `*.` stands for one label.", "*"),
        _Cors("cors-allow-methods", v.tokens, "`Access-Control-Allow-Methods`.",
              "GET, PUT, POST, DELETE, PATCH, OPTIONS"),
        _Cors("cors-allow-headers", v.tokens, "`Access-Control-Allow-Headers`.",
              "DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, Cache-Control, "
              "Content-Type, Range, Authorization"),
        _Cors("cors-allow-credentials", v.boolean, "`Access-Control-Allow-Credentials`.", "true"),
        _Cors("cors-expose-headers", v.tokens, "`Access-Control-Expose-Headers`."),
        _Cors("cors-max-age", v.number, "`Access-Control-Max-Age`.", "1728000"),
    ],
    "Addresses and limits": [
        _Guard("allowlist-source-range", v.networks, "Other clients get 403.",
               key="whitelist-source-range"),
        _Guard("whitelist-source-range", v.networks, "", alias_of="allowlist-source-range"),
        _Guard("denylist-source-range", v.networks, "These clients get 403.",
               key="denylist-source-range"),
        Row("satisfy", v.one_of("all", "any"),
            "With `any`, the address, the password or the auth service alone admits a request.",
            "all"),
        _Guard("limit-rps", v.number,
               "Requests a second for each client address and proxy pod; the excess gets 503. "
               "`--nginx-limit-scope cluster` makes all pods count together."),
        _Guard("limit-rpm", v.number, "The same for a minute."),
        Row("limit-burst-multiplier", v.between(0, 100_000),
            "The burst, as a multiple of the rate.", "5", needs="`limit-rps` or `limit-rpm`"),
        _Guard("limit-connections", v.number, "Requests in flight, counted likewise."),
        Row("limit-allowlist", v.networks, "Clients that those limits leave alone.",
            needs="`limit-rps`, `limit-rpm` or `limit-connections`"),
        Row("limit-whitelist", v.networks, "", alias_of="limit-allowlist"),
        Row("limit-rate", v.number, "KiB a second for each response. 0 is no limit.", "0",
            differs="It does not need `proxy-buffering`.", key="limit-rate"),
        Row("limit-rate-after", v.number, "KiB sent before that applies.", "0",
            needs="`limit-rate`", key="limit-rate-after"),
    ],
    "Cluster-wide limit (removed from ingress-nginx in v1.12)": [
        _Guard("global-rate-limit", v.number,
               "Requests in a window, counted by all pods together; the excess gets 429.",
               differs="Counters live in Redis. While it is away, each pod keeps to its share."),
        _Global("global-rate-limit-window", v.duration, "The window, such as `1m`."),
        _Global("global-rate-limit-key", v.line,
                "What is counted. If it comes out empty, the client's address.", "$remote_addr"),
        Row("global-rate-limit-ignored-cidrs", v.networks, "Clients that it leaves alone.",
            needs="`global-rate-limit`"),
    ],
    "Basic authentication": [
        _Guard("auth-type", v.one_of("basic", "digest"),
               "`basic` asks for a password, and keeps it from the backend. `digest` closes the "
               "Ingress."),
        _Guard("auth-secret", v.reference, f"The Secret with the hashes. {_OWN_NAMESPACE}",
               needs="`auth-type`"),
        Row("auth-secret-type", v.one_of("auth-file", "auth-map"),
            "An htpasswd file under the key `auth`, or one key for each user.", "auth-file",
            needs="`auth-type`"),
        Row("auth-realm", v.line, "The realm in the challenge.", needs="`auth-type`"),
    ],
    "External authentication": [
        _Guard("auth-url", v.url,
               "Asks this service first: 2xx admits, 401 and 403 refuse, anything else gives 500. "
               "Its host may be `$host`, but no other variable.",
               differs=_VERIFIED, differs_if="^https",
               key="global-auth-url"),
        _Auth("auth-signin", v.location, "Turns 401 into a redirect to this URL.",
              key="global-auth-signin"),
        Row("auth-signin-redirect-param", v.token,
            "The argument that tells it where the client was going.", "rd",
            needs="`auth-signin`", key="global-auth-signin-redirect-param"),
        _Auth("auth-response-headers", v.tokens,
              "Headers of its answer that go to the backend, in place of the client's.",
              guard=True, key="global-auth-response-headers"),
        _Auth("auth-method", v.matching("[A-Z]+", "a method such as GET"),
              "The method of the call.", key="global-auth-method"),
        _Auth("auth-request-redirect", v.line, "`X-Auth-Request-Redirect` of the call.",
              "$request_uri", key="global-auth-request-redirect"),
        _Auth("auth-proxy-set-headers", v.reference,
              f"A ConfigMap of more headers for the call. {_OWN_NAMESPACE}", guard=True),
        _Auth("auth-cache-key", v.line, "Remembers verdicts under this text.",
              key="global-auth-cache-key"),
        Row("auth-cache-duration", v.listed(v.cache_rule, ","), "For how long, by status.",
            "200 202 401 5m", needs="`auth-cache-key`", key="global-auth-cache-duration"),
        _Auth("auth-always-set-cookie", v.boolean,
              "Passes on its cookies whatever the response's status.", "false",
              key="global-auth-always-set-cookie"),
        Row("enable-global-auth", v.boolean, "If false, `global-auth-url` does not apply.", "true"),
    ],
    "Client TLS": [
        _Guard("auth-tls-secret", v.reference,
               "The host asks for certificates issued by `ca.crt` of this Secret, and not revoked "
               f"by its `ca.crl`. The backend gets `ssl-client-*` headers. {_OWN_NAMESPACE}",
               differs="A certificate that is not valid fails the handshake instead of getting "
               "400."),
        _ClientTls("auth-tls-verify-client", v.one_of("on", "off", "optional", "optional_no_ca"),
                   "`optional` admits clients with none. `optional_no_ca` acts as `optional`.",
                   "on", guard=True),
        _ClientTls("auth-tls-verify-depth", v.between(0, 100),
                   "Intermediate certificates allowed.", "1"),
        _ClientTls("auth-tls-pass-certificate-to-upstream", v.boolean,
                   "Sends the certificate in `ssl-client-cert`.", "false"),
        _ClientTls("auth-tls-error-page", v.location, "Where a client with none is redirected."),
        _ClientTls("auth-tls-match-cn", v.line,
                   "A pattern that the certificate's subject must match, or else 403.", guard=True),
        _Guard("ssl-passthrough", v.boolean,
               "Hands the host's TLS connections to the backend unread, if a platform policy has "
               "`tls.allowPassthrough`. Otherwise TLS ends here, with a warning.", "false"),
        Row("ssl-ciphers", v.ciphers, "The host's TLS 1.2 ciphers.", key="ssl-ciphers"),
        Row("ssl-prefer-server-ciphers", v.boolean, "Whose order of ciphers counts.", "true"),
    ],
    "Backend TLS": [
        Row("proxy-ssl-secret", v.reference,
            "`ca.crt` to trust, and `tls.crt` and `tls.key` to present. " + _OWN_NAMESPACE,
            needs="a `backend-protocol` with TLS"),
        _BackendTls("proxy-ssl-verify", v.boolean, "Checks the backend's certificate.", "off"),
        Row("proxy-ssl-verify-depth", v.between(0, 100), "Intermediate certificates allowed.", "1",
            needs="`proxy-ssl-verify: on`"),
        _BackendTls("proxy-ssl-name", v.server_name, "The name to verify and to ask for."),
        _BackendTls("proxy-ssl-server-name", v.boolean, "Sends that name in the handshake."),
        _BackendTls("proxy-ssl-protocols", v.listed(v.text),
                    "The versions allowed, of TLSv1.2 and TLSv1.3."),
        _BackendTls("proxy-ssl-ciphers", v.ciphers, "The TLS 1.2 ciphers allowed."),
    ],
    "Responses and errors": [
        Row("custom-headers", v.reference, f"A ConfigMap of response headers. {_OWN_NAMESPACE}",
            differs="`global-allowed-response-headers` is not needed."),
        Row("default-backend", v.reference,
            "A Service whose first port answers while the backend has no endpoints, and serves "
            "error pages."),
        Row("custom-http-errors", v.statuses,
            "Responses with these statuses are replaced by that Service's answer to `GET /`, "
            "which is told the status in `X-Code`.", needs="`default-backend`",
            key="custom-http-errors"),
        Row("disable-proxy-intercept-errors", v.boolean,
            "Replaces only the proxy's own errors.", "false", needs="`custom-http-errors`",
            key="disable-proxy-intercept-errors"),
        Row("proxy-redirect-from", v.line, "A prefix to replace in `Location` and `Refresh`.",
            "off", key="proxy-redirect-from"),
        Row("proxy-redirect-to", v.line, "Its replacement.", "off",
            needs="`proxy-redirect-from`", key="proxy-redirect-to"),
        Row("proxy-cookie-domain", v.pair, "`FROM TO` for the `Domain` of cookies.", "off",
            key="proxy-cookie-domain"),
        Row("proxy-cookie-path", v.pair, "`FROM TO` for the start of their `Path`.", "off",
            key="proxy-cookie-path"),
    ],
    "Mirroring, logs and tracing": [
        Row("mirror-target", v.url, "Sends a copy of each request to this URL.",
            differs=f"A slow mirror loses copies instead of slowing requests. {_VERIFIED}"),
        Row("mirror-host", v.line, "The copy's `Host`.", needs="`mirror-target`"),
        Row("mirror-request-body", v.boolean, "Whether the copy has the body.", "on",
            needs="`mirror-target`"),
        Row("enable-access-log", v.boolean, "If false, requests are not logged.", "true"),
        Row("enable-rewrite-log", v.boolean, "Logs the rewritten path.", "false",
            differs="It is the field `rewrittenPath` of the JSON access log."),
        Row("enable-opentelemetry", v.boolean,
            "Traces all of these requests, or none. Spans go to `--otlp-endpoint`."),
        Row("opentelemetry-trust-incoming-span", v.boolean,
            "If false, the client's trace is not continued.", "true",
            key="opentelemetry-trust-incoming-span"),
        Row("opentelemetry-operation-name", v.line, "The span's name.",
            key="opentelemetry-operation-name"),
    ],
    "Snippets": [
        _Guard("configuration-snippet", v.text,
               "Directives for each location; see [snippets](migration.md#snippets)."),
        _Guard("server-snippet", v.text, "Directives for the host.", routing=True),
        _Guard("auth-snippet", v.text, "Directives for the call to `auth-url`."),
    ],
    "Buffer tunings": [
        _Unneeded("proxy-buffer-size", v.size, "A response's head may have 64 KiB."),
        _Unneeded("proxy-buffering", v.boolean, "Responses are always streamed."),
        _Unneeded("proxy-request-buffering", v.boolean, "Requests are always streamed."),
        _Unneeded("client-body-buffer-size", v.size, "No body is written to disk."),
        _Unneeded("proxy-buffers-number", v.number, "A slow client pauses the backend."),
        _Unneeded("proxy-busy-buffers-size", v.size, "A slow client pauses the backend."),
        _Unneeded("proxy-max-temp-file-size", v.size, "No body is written to disk."),
    ],
    "Tunings of the pool to the auth service": [
        _Unneeded("auth-keepalive", v.number, "Connections are always kept and shared."),
        _Unneeded("auth-keepalive-requests", v.number, "A connection takes any number of calls."),
        _Unneeded("auth-keepalive-timeout", v.number, "Idle connections close by themselves."),
        _Unneeded("auth-keepalive-share-vars", v.boolean, "The call always has the request's id."),
    ],
    "Not supported": [
        _Unsupported("enable-modsecurity", effect=_NO_WAF, guard=True),
        _Unsupported("enable-owasp-core-rules", effect=_NO_WAF, guard=True),
        _Unsupported("modsecurity-snippet", effect=_NO_WAF, guard=True),
        _Unsupported("modsecurity-transaction-id", effect=_NO_WAF),
        _Unsupported("stream-snippet", effect="TCP and UDP are not relayed."),
        _Unsupported("fastcgi-index", effect="FastCGI is not spoken."),
        _Unsupported("fastcgi-params-configmap", effect="FastCGI is not spoken."),
        _Unsupported("http2-push-preload", effect="Neither nginx nor browsers push any longer."),
    ],
}
# fmt: on

RETIRED = frozenset(
    (
        "add-base-url",
        "base-url-scheme",
        "grpc-backend",
        "secure-backends",
        "secure-verify-ca-secret",
        "session-cookie-hash",
        "upstream-fail-timeout",
        "upstream-max-fails",
        "websocket-services",
    )
)
"""Names that old charts still write."""

ROWS = {row.name: row for rows in SECTIONS.values() for row in rows}
DEFAULTS = {row.name: row.parse(row.default) for row in ROWS.values() if row.default}
