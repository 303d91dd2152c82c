-- The gateway workload as a careful OpenResty user would write it: verified tokens are cached,
-- and each request makes one call to Redis, on a pooled connection.

local base64 = require "ngx.base64"
local cjson = require "cjson.safe"
local ffi = require "ffi"
local lrucache = require "resty.lrucache"
local redis = require "nginx.redis"

ffi.cdef [[
void *BIO_new_file(const char *path, const char *mode);
void *PEM_read_bio_PUBKEY(void *bio, void *out, void *callback, void *password);
void *EVP_PKEY_CTX_new(void *key, void *engine);
int EVP_PKEY_verify_init(void *context);
int EVP_PKEY_CTX_set_signature_md(void *context, const void *digest);
int EVP_PKEY_verify(void *context, const char *signature, size_t, const char *hash, size_t);
const void *EVP_MD_fetch(void *library, const char *name, const char *properties);
int EVP_Digest(const char *data, size_t, char *hash, void *size, const void *digest, void *engine);
void ERR_clear_error(void);
]]
local C = ffi.C

local COUNT = [[
local used = redis.call('INCR', KEYS[1])
if used == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
return used
]]
local COUNT_SHA = ngx.sha1_bin(COUNT):gsub(".", function(c) return ("%02x"):format(c:byte()) end)

local verified = lrucache.new(10000)
local hash = ffi.new("char[32]")
local verifier, sha256, redis_port, allowance, window

local function verify(authorization)
    local signed, header, payload, signature =
        authorization:match("^Bearer (([^.]+)%.([^.]+))%.([^.]+)$")
    signature = signature and base64.decode_base64url(signature)
    header = signature and cjson.decode(base64.decode_base64url(header))
    if type(header) ~= "table" or header.alg ~= "RS256" then
        return nil
    end
    C.EVP_Digest(signed, #signed, hash, nil, sha256, nil)
    if C.EVP_PKEY_verify(verifier, signature, #signature, hash, 32) ~= 1 then
        C.ERR_clear_error()
        return nil
    end
    return cjson.decode(base64.decode_base64url(payload))
end

local function count(user)
    local store = redis:new()
    store:set_timeout(1000)
    assert(store:connect("127.0.0.1", redis_port))
    local key = "nginx:" .. user
    local used = store:evalsha(COUNT_SHA, 1, key, window) or assert(store:eval(COUNT, 1, key, window))
    store:set_keepalive(60000, 128)
    return used
end

local gateway = {}

function gateway.init(key_path, port, requests, seconds)
    local key = C.PEM_read_bio_PUBKEY(C.BIO_new_file(key_path, "r"), nil, nil, nil)
    sha256 = C.EVP_MD_fetch(nil, "SHA256", nil)
    verifier = C.EVP_PKEY_CTX_new(key, nil)
    assert(C.EVP_PKEY_verify_init(verifier) == 1)
    assert(C.EVP_PKEY_CTX_set_signature_md(verifier, sha256) == 1)
    redis_port, allowance, window = port, requests, seconds
end

function gateway.access()
    local authorization = ngx.var.http_authorization or ""
    local claims = verified:get(authorization)
    if not claims then
        claims = verify(authorization)
        if not claims or type(claims.exp) ~= "number" or claims.exp <= ngx.time() then
            return ngx.exit(401)
        end
        verified:set(authorization, claims, claims.exp - ngx.time())
    end
    if count(claims.sub) > allowance then
        return ngx.exit(429)
    end
end

return gateway
