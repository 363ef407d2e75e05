-- name: lock_root
select from runtime.sessions where key = %s for update

-- name: entomb
-- The rows stay, emptied, so that no late commit or retried request can make these Sessions again.
update runtime.sessions
set erased = true, epoch = epoch + 1, due_at = null, wake_at = null, title = null
where key = any (%(root)s::bigint || array(select key from runtime.sessions where lineage[1] = %(root)s and lineage is not null))
returning key, coalesce(writer, 0)

-- name: erase
with log as (delete from runtime.log where session = any (%(keys)s::bigint[])),
    checkpoints as (delete from runtime.checkpoints where session = any (%(keys)s::bigint[])),
    claims as (delete from runtime.claims where session = any (%(keys)s::bigint[])),
    matters as (delete from runtime.matters where session = any (%(keys)s::bigint[]))
delete from runtime.mail where root = %(root)s
