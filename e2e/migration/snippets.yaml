# Each case is one Ingress. A request is `[METHOD] TARGET | Header: value | ...`, and what follows
# it is what nginx does: the status, what the backend saw after `>`, and the response after `<`.
response-headers:
  configuration-snippet: |
    more_set_headers "X-Frame-Options: DENY" 'X-Said: "a b"';  # a comment; with a semicolon
    more_set_headers "X-Where: $scheme://$host$request_uri";
    more_set_headers "X-Powered-By:";
    more_set_headers "X-Echo: $http_x_in";
    more_set_headers -s '404 500' "X-Failed: $status";
    more_set_headers -t 'text/css' "X-Style: yes";
    more_clear_headers X-Debug;
    add_header X-Good yes;
    add_header X-Good twice;
    add_header X-Always "{{ yes }}" always;
    add_header X-Maybe $arg_m;
  requests:
    /a%20b?c=d: '200 > /a%20b?c=d < x-always: {{ yes }} | x-frame-options: DENY | x-good: twice | x-good: yes | x-said: "a b" | x-where: http://response-headers.example.com/a%20b?c=d'
    '/missing?m=1 | X-In: hi': '404 > /missing?m=1 | x-in: hi < x-always: {{ yes }} | x-echo: hi | x-failed: 404 | x-frame-options: DENY | x-said: "a b" | x-where: http://response-headers.example.com/missing?m=1'
    /?m=1: '200 > /?m=1 < x-always: {{ yes }} | x-frame-options: DENY | x-good: twice | x-good: yes | x-maybe: 1 | x-said: "a b" | x-where: http://response-headers.example.com/?m=1'
header-order:
  configuration-snippet: |
    add_header X-Powered-By added;
    proxy_hide_header X-Powered-By;
    add_header X-Both added;
    more_set_headers "X-Both: set";
    add_header X-Cleared added;
    more_clear_headers X-Cleared;
  requests:
    /: '200 > / < x-both: added | x-both: set | x-cleared: added | x-debug: 1 | x-powered-by: added'
request-headers:
  configuration-snippet: |
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection "upgrade";
    proxy_set_header Authorization $http_authorization;
    proxy_set_header X-Tenant ${cookie_tenant} ;
    proxy_set_header X-Route "${request_method}:$uri";
    proxy_set_header X-Secret "";
    more_clear_input_headers X-Drop;
    more_set_input_headers "X-Input: 1";
  requests:
    '/a | Authorization: Basic eDp5 | Cookie: tenant=acme | X-Secret: s | X-Drop: d': '200 > /a | authorization: Basic eDp5 | x-input: 1 | x-route: GET:/a | x-tenant: acme < x-debug: 1 | x-powered-by: app'
    'POST /b | X-Tenant: forged': '200 > /b | x-input: 1 | x-route: POST:/b < x-debug: 1 | x-powered-by: app'
returns:
  configuration-snippet: |
    if ($host != 'returns.example.com') { return 421; }
    if ($request_method !~ ^(GET|HEAD)$ ) { return 405; }
    if ($http_user_agent ~* "(bot|spider)(?!-friend)") { return 403 "no robots"; }
    if ($arg_old) { return 301 https://new.example.com$request_uri; }
    if ($uri = /health) { return 200 'ok\n'; }
    if ($uri ~ ^/u/(\d+)$) { return 302 https://$host/users/$1; }
    if ($request_uri ~* "^/(metrics|actuator)") { return 404; }
  requests:
    /: 200 > /
    DELETE /: '405'
    '/ | User-Agent: SomeBot/1': '403'
    '/ | User-Agent: bot-friend': 200 > /
    /a%2Fb?old=1: '301 < location: https://new.example.com/a%2Fb?old=1'
    /?old=0: 200 > /?old=0
    /health: 200 < text/html | 'ok\n'
    /u/12: '302 < location: https://returns.example.com/users/12'
    /Metrics: '404'
variables:
  configuration-snippet: |
    set $block "";
    if ($uri ~ ^/admin) { set $block A; }
    if ($http_x_key != "open sesame") { set $block "${block}B"; }
    if ($block = AB) { return 403; }
    if ($http_accept_language ~ "^(?<language>[a-z]{2})") { set $known 1; }
    proxy_set_header X-State "$block-$language-$known";
  requests:
    /admin: '403'
    '/admin | X-Key: open sesame': '200 > /admin | x-key: open sesame | x-state: A--'
    '/ | Accept-Language: de-CH': '200 > / | x-state: B-de-1'
cors-by-hand:
  configuration-snippet: |
    set $origin "";
    if ($http_origin ~* ^https://(.+\.)?example\.com$) { set $origin $http_origin; }
    add_header X-Allow-Origin $origin always;
    add_header X-Outer 1;
    more_set_headers "X-Inherited: 1";
    if ($request_method = 'OPTIONS') {
      add_header X-Allow-Methods 'GET, POST';
      add_header Content-Length 0;
      return 204;
    }
    if ($uri ~ \.css$) { expires 7d; more_set_headers "X-Static: 1"; }
    if ($arg_v) { add_header X-Versioned 1; }
  requests:
    '/ | Origin: https://app.example.com': '200 > / < x-allow-origin: https://app.example.com | x-inherited: 1 | x-outer: 1'
    '/ | Origin: https://elsewhere.example': '200 > / < x-inherited: 1 | x-outer: 1'
    'OPTIONS / | Origin: https://example.com': '204 < x-allow-methods: GET, POST | x-inherited: 1'
    /a.css: '200 > /a.css < cache-control: max-age=604800 | x-inherited: 1 | x-outer: 1 | x-static: 1'
    /a.css?v=2: '200 > /a.css?v=2 < x-inherited: 1 | x-versioned: 1'
rewrites:
  configuration-snippet: |
    rewrite ^(/app)$ $1/ permanent;
    rewrite ^/docs/(?<page>.*) https://docs.example.com/$page;
    rewrite ^/away(.*) https://away.example.com$request_uri? redirect;
    rewrite ^/v1/(.*)$ /v2/$1 break;
    rewrite ^/v2/(.*)$ /v3/$1 break;
    rewrite "^/item/(\d{1,3})$" /index.php?id=$1 break;
    rewrite ^/clean /clean? break;
    if ($arg_stop) { break; }
    if ($arg_late) { return 410; }
  requests:
    /app?x=1: '301 < location: /app/?x=1'
    /docs/a?x=1: '302 < location: https://docs.example.com/a?x=1'
    /away/x?y=1: '302 < location: https://away.example.com/away/x?y=1'
    /v1/a?late=1: 200 > /v2/a?late=1
    /v2/a: 200 > /v3/a
    /item/7?x=1: 200 > /index.php?id=7&x=1
    /clean?x=1: 200 > /clean
    /?late=1: '410'
    /?late=1&stop=1: 200 > /?late=1&stop=1
rewrite-then-target:
  path: /shop(/|$)(.*)
  rewrite-target: /$2
  configuration-snippet: |
    rewrite ^(/shop)$ $1/ redirect;
    rewrite ^/shop/kept /as/is break;
    rewrite ^/shop/old/(.*) /shop/new/$1;
  requests:
    /shop: '302 < location: /shop/'
    /shop/cart: 200 > /cart
    /shop/kept: 200 > /as/is
    /shop/old/x: 200 > /new/x
addresses:
  configuration-snippet: |
    deny 10.1.1.1;
    allow 10.1.0.0/16;
    deny 10.0.0.0/8;
    allow 0.0.0.0/1;
    allow 2001:db8::/32;
    deny all;
    allow 200.0.0.1;
  requests:
    '/ | From: 10.1.1.1': '403'
    '/ | From: 10.1.1.2': 200 > /
    '/ | From: 10.2.0.1': '403'
    '/ | From: 11.0.0.1': 200 > /
    '/ | From: 200.0.0.1': '403'
    '/ | From: 2001:db8::1': 200 > /
deny-only:
  configuration-snippet: allow 10.1.0.0/16; deny 10.0.0.0/8;
  requests:
    '/ | From: 10.1.0.1': 200 > /
    '/ | From: 10.2.0.1': '403'
    '/ | From: 200.0.0.1': 200 > /
deny-all:
  configuration-snippet: deny all;
  requests:
    /: '403'
server-addresses:
  server-snippet: allow 10.0.0.0/8; deny all;
  requests:
    '/ | From: 10.1.0.1': 200 > /
    '/ | From: 11.0.0.1': '403'
own-addresses-replace-the-servers:
  server-snippet: allow 10.0.0.0/8; deny all;
  configuration-snippet: allow 11.0.0.0/8; deny all;
  requests:
    '/ | From: 10.1.0.1': '403'
    '/ | From: 11.0.0.1': 200 > /
server-locations:
  server-snippet: |
    location ~* "^/(actuator|\.git)" { deny all; return 403; }
    location ~ \.php$ { deny all; }
    location = /robots.txt { add_header X-From snippet; return 200 "User-agent: *\nDisallow: /\n"; }
    location /internal { allow 10.0.0.0/8; deny all; }
    location /internal/ping { default_type application/json; return 200 '{"up":true}'; }
    location ^~ /.well-known/carddav { return 301 $scheme://$host/remote.php/dav; }
    location ~ ^/blog/(.*)$ { return 308 https://blog.example.com/$1$is_args$args; }
    location /hidden { internal; }
  requests:
    /: 200 > /
    /Actuator/env: '403'
    /%61ctuator: '403'
    /x/../.git/config: '403'
    /a/b.php: '403'
    /robots.txt: '200 < x-from: snippet | text/plain | ''User-agent: *\nDisallow: /\n'''
    /robots.txt2: 200 > /robots.txt2
    /internal/x: '403'
    '/internal/x | From: 10.0.0.1': '404'
    /internal/ping: 200 < application/json | '{"up":true}'
    /.well-known/carddav/x.php: '301 < location: http://server-locations.example.com/remote.php/dav'
    /blog/a?c=d: '308 < location: https://blog.example.com/a?c=d'
    /hidden/x: '404'
nested-location:
  configuration-snippet: |
    more_set_headers "X-Outer: 1";
    location ~ ^/admin { return 403; }
  requests:
    /: '200 > / < x-outer: 1'
    /admin/x: '403 < x-outer: 1'
server-without-a-rule:
  path: /api
  server-snippet: |
    if ($http_user_agent ~ Mobile) { set $mobile 1; }
    if ($mobile) { return 301 https://m.example.com$request_uri; }
    more_set_headers "X-Server: 1";
  configuration-snippet: proxy_set_header X-Mobile "is $mobile.";
  requests:
    /api: '200 > /api | x-mobile: is . < x-server: 1'
    '/api?x=1 | User-Agent: Mobile': '301 < location: https://m.example.com/api?x=1 | x-server: 1'
    '/other | User-Agent: Mobile': '301 < location: https://m.example.com/other | x-server: 1'
    /other: '404 < x-server: 1'
oauth2-proxy:
  auth-url: true
  configuration-snippet: |
    auth_request_set $user $upstream_http_x_auth_request_user;
    auth_request_set $token $upstream_http_authorization;
    proxy_set_header X-User $user;
    proxy_set_header Authorization $token;
    add_header X-Signed-In $user;
  auth-snippet: |
    if ($request_method = OPTIONS) { return 200; }
    proxy_set_header X-Group staff;
  requests:
    '/ | Cookie: session=ada | X-User: root': '200 > / | authorization: staff | x-user: ada < x-signed-in: ada'
    /: '401'
    'OPTIONS / | X-User: root': 200 > /
office-or-password:
  auth-url: true
  configuration-snippet: satisfy any; allow 10.0.0.0/8; deny all;
  requests:
    '/ | From: 10.0.0.1': 200 > /
    '/ | From: 11.0.0.1': '401'
    '/ | From: 11.0.0.1 | Cookie: session=ada': 200 > /
rewritten-location-header:
  configuration-snippet: |
    proxy_redirect http://app.internal/ https://public.example.com/;
    proxy_cache off;
    access_log off;
  requests:
    /moved: '302 > /moved < location: https://public.example.com/new'
