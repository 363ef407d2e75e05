-- name: enlist
insert into runtime.workers (role, pool, expires_at) values (%s, %s, now() + make_interval(secs => %s)) returning id

-- name: renew
with renewed as (
    update runtime.workers set ready = coalesce(ready, true), expires_at = now() + make_interval(secs => %(seconds)s)
    where id = %(id)s and isfinite(expires_at) returning id
)
select id, role, pool, ready is true from runtime.workers where exists (select from renewed) order by id

-- name: workers
select id, role, pool, ready is true from runtime.workers order by id

-- name: retire
update runtime.workers set ready = false where id = %s

-- name: expire
update runtime.workers set expires_at = '-infinity' where id = any (%s::integer[])

-- name: expire_all
update runtime.workers set expires_at = '-infinity'

-- name: reap
select runtime.reap(%s::timestamptz)

-- name: store
select id, version from runtime.store

-- name: open_needs
select need, count(*) from runtime.matters where open group by need

-- name: overdue
select count(*), min(wake_at) from runtime.sessions where wake_at <= %s
