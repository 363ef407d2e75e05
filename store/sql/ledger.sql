-- name: append
select rejected, duplicate from runtime.append(%s::integer, %s::json, %b, %s::json)

-- name: acquire
select * from runtime.acquire(%s::integer, %s::bigint[], %s::integer)

-- name: claim
select * from runtime.claim(%s::json)

-- name: park
update runtime.sessions s set writer = null, epoch = s.epoch + 1, due_at = p.due, wake_at = p.due, strikes = 0
from json_to_recordset(%s::json) as p (key bigint, epoch bigint, due bigint)
where s.key = p.key and s.epoch = p.epoch and s.writer = %s and s.key = any (%s::bigint[])

-- name: save_checkpoint
with previous as (select digest from runtime.checkpoints where session = %(session)s)
insert into runtime.checkpoints as old (session, head, body, digest)
select key, %(head)s, %(body)b, %(digest)s from runtime.sessions where key = %(session)s and not erased for key share
on conflict (session) do update set head = excluded.head, body = excluded.body, digest = excluded.digest
where old.head <= excluded.head
returning (select digest from previous where digest is distinct from %(digest)s)

-- name: post_mail
insert into runtime.mail (id, session, root, cancels, retry_at, body)
select %(id)s, key, coalesce(lineage[1], key), false, 0, %(body)b
from runtime.sessions where key = %(session)s and not erased for key share
on conflict do nothing

-- name: take_mail
update runtime.mail set retry_at = %(retry_at)s
where id in (select id from runtime.mail where retry_at <= %(now)s order by retry_at limit %(limit)s for update skip locked)
returning id, session, body

-- name: due_sessions
select key from runtime.sessions where wake_at <= %s order by wake_at limit %s

-- name: stalled_sessions
select distinct session from runtime.matters where open and need = 'stalled'
