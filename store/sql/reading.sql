-- name: session
select key, tenant, principal, agent, revision, status, created_at, updated_at, head, lineage, erased
from runtime.sessions where key = %s

-- name: sessions
select s.key, (select a.name from runtime.agents a where a.key = s.agent), s.status, s.created_at, s.updated_at, s.title
from runtime.sessions s
where s.tenant = %(tenant)s and s.principal = %(principal)s and s.lineage is null and not s.erased
    and (%(agent)s::text is null
        or s.agent = any (array(select key from runtime.agents where tenant = %(tenant)s and name = %(agent)s)))
    and (%(status)s::text is null or s.status = %(status)s)
    and (%(after)s::bigint is null or (s.created_at, s.key) < (
        (select created_at from runtime.sessions where key = %(after)s and tenant = %(tenant)s and principal = %(principal)s),
        %(after)s
    ))
order by s.created_at desc, s.key desc limit %(limit)s

-- name: snapshot
select c.body, c.digest,
    array(select l.body from runtime.log l where l.session = s.key and l.head > coalesce(c.head, 0) order by l.head)
from runtime.sessions s left join runtime.checkpoints c on c.session = s.key
where s.key = %s and not s.erased

-- name: log_after
-- A page ends with the row that fills it. `length` does not read the body.
select body from (
    select head, body, sum(length(body)) over (order by head rows unbounded preceding) - length(body) as earlier_bytes
    from runtime.log
    where session = %(session)s and head > %(head)s and at >= %(since)s
        and marks >= 0 and (%(marks)s = 0 or marks & %(marks)s <> 0)
    order by head limit %(limit)s
) page where earlier_bytes < %(bytes)s order by head

-- name: log_before
select body from (
    select head, body, sum(length(body)) over (order by head desc rows unbounded preceding) - length(body) as earlier_bytes
    from runtime.log
    where session = %(session)s and head < %(head)s and at >= %(since)s
        and marks >= 0 and (%(marks)s = 0 or marks & %(marks)s <> 0)
    order by head desc limit %(limit)s
) page where earlier_bytes < %(bytes)s order by head desc

-- name: heads
select key, case when erased then -1 else head end from runtime.sessions where key = any (%s::bigint[])

-- name: receipt
select fingerprint, subject, number, at, command from runtime.receipts where id = %s::uuid

-- name: add_receipt
insert into runtime.receipts (id, fingerprint, subject, number, at, command) values (%s::uuid, %s, %s, %s, %s, %s)
on conflict do nothing returning 1
