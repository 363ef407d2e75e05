-- name: add_token
insert into runtime.tokens (key, digest, tenant, principal, roles, created_at, expires_at)
values (%s, %b, %s, %s, %s::text[], %s, %s)

-- name: tokens_by_digest
select digest, key, tenant, principal, roles, created_at, expires_at, revoked_at
from runtime.tokens where digest = any (%b::bytea[])

-- name: token
select key, tenant, principal, roles, created_at, expires_at, revoked_at from runtime.tokens where key = %s

-- name: tokens
select key, tenant, principal, roles, created_at, expires_at, revoked_at from runtime.tokens
where (%(tenant)s::text is null or tenant = %(tenant)s)
    and (%(after)s::bigint is null
        or (created_at, key) < ((select created_at from runtime.tokens where key = %(after)s), %(after)s))
order by created_at desc, key desc limit %(limit)s

-- name: revoke_token
update runtime.tokens set revoked_at = coalesce(revoked_at, %(now)s)
where key = %(key)s and (%(tenant)s::text is null or tenant = %(tenant)s)
returning key, tenant, principal, roles, created_at, expires_at, revoked_at
