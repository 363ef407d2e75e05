-- name: remains
select head, body from runtime.log where session = %s and head > %s order by head limit %s

-- name: open_children
select key from runtime.sessions
where lineage[1] = %(root)s and lineage[cardinality(lineage)] = %(key)s and status in ('open', 'closing')

-- name: bury
update runtime.sessions
set head = %(head)s, updated_at = %(at)s, status = %(status)s, epoch = epoch + 1, writer = null, due_at = null,
    wake_at = null, strikes = -1
where key = %(key)s and head = %(after)s and not erased and (select version from runtime.store) = %(format)s
returning 1

-- name: drop_mail
delete from runtime.mail where session = %s

-- name: epitaph
insert into runtime.log (session, head, at, marks, body) values (%s, %s, %s, %s, %b)

-- name: seal
insert into runtime.checkpoints (session, head, body) values (%s, %s, %b)
on conflict (session) do update set head = excluded.head, body = excluded.body, digest = null

-- name: hide_remains
-- Readers pass over rows whose marks are negative.
with hidden as (update runtime.log set marks = -1 where session = %(key)s and head = any (%(unreadable)s::bigint[]))
update runtime.matters set open = false, notify_at = null where session = %(key)s and open

-- name: list_unknown
insert into runtime.matters (session, number, root, at, notify_at, tenant, principal, name, body, open, need, role)
values (%s, %s, %s, %s, %s, %s, %s, %s, %b, true, 'unknown', '')
on conflict (session, number) do update set open = true, need = 'unknown', notify_at = excluded.notify_at, body = excluded.body

-- name: close_matter
update runtime.matters set open = false, notify_at = null where session = %s and number = %s
