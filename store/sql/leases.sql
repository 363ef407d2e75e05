-- name: enlist
insert into runtime.workers (role, pool, expires_at) values (%s, %s, now() + make_interval(secs => %s)) returning id

-- name: renew
with renewed as (
    update runtime.workers set ready = %(ready)s, expires_at = now() + make_interval(secs => %(seconds)s)
    where id = %(id)s returning id
)
select id, role, pool, ready from runtime.workers where exists (select from renewed) order by id

-- name: workers
select id, role, pool, ready from runtime.workers order by id

-- name: expire
update runtime.workers set expires_at = '-infinity' where id = any (%s::integer[])

-- name: expire_all
update runtime.workers set expires_at = '-infinity'

-- name: reap
with dead as (
    select id from runtime.workers
    where expires_at < case when %s then now() else '1970-01-01' end
    for update skip locked
), orphaned as (
    update runtime.sessions
    set writer = null, epoch = epoch + 1, wake_at = due_at, strikes = strikes + (due_at is not null)::integer
    where writer = any (array(select id from dead))
)
delete from runtime.workers where id in (select id from dead)
