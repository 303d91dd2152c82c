"""The password hashes of htpasswd files."""

import re

MAX_BCRYPT_COST = 14
MAX_ROUNDS = 1_000_000

_DIGIT = "[./0-9A-Za-z]"
_ROUNDS_AND_SALT = rf"(rounds=(?P<rounds>[1-9]\d{{3,8}})\$)?{_DIGIT}{{0,16}}\$"
_SCHEMES = {
    name: re.compile(pattern).fullmatch
    for name, pattern in {
        "bcrypt": rf"\$2[aby]\$(?P<cost>0[4-9]|[1-3][0-9])\${_DIGIT}{{53}}",
        "apr_md5_crypt": rf"\$apr1\${_DIGIT}{{0,8}}\${_DIGIT}{{22}}",
        "md5_crypt": rf"\$1\${_DIGIT}{{0,8}}\${_DIGIT}{{22}}",
        "sha256_crypt": rf"\$5\${_ROUNDS_AND_SALT}{_DIGIT}{{43}}",
        "sha512_crypt": rf"\$6\${_ROUNDS_AND_SALT}{_DIGIT}{{86}}",
        "des_crypt": rf"{_DIGIT}{{12}}[.26AEIMQUYcgkosw]",
        "ldap_sha1": r"\{SHA\}[+/0-9A-Za-z]{27}=",
        "ldap_salted_sha1": r"\{SSHA\}[+/0-9A-Za-z]{32,48}={0,2}",
        "plain": r"\{PLAIN\}.+",
    }.items()
}


def scheme_of(hashed: str) -> str:
    """The scheme's name in passlib. Raises `ValueError`, which continues "the password ..."."""
    for name, matches in _SCHEMES.items():
        if found := matches(hashed):
            work = found.groupdict()
            if int(work.get("cost") or 0) > MAX_BCRYPT_COST:
                raise ValueError(f"has a bcrypt cost above {MAX_BCRYPT_COST}")
            if int(work.get("rounds") or 0) > MAX_ROUNDS:
                raise ValueError(f"has more than {MAX_ROUNDS:,} rounds")
            return name
    raise ValueError("is not a bcrypt, apr1, crypt or SHA hash; make one with `htpasswd -nB`")
