-- name: matter
select body from runtime.matters where session = %s and number = %s

-- name: matters
-- An Approval with a role belongs to the others who have that role, and any other to its owner.
-- The rest is for the owner and for the tenant's admins.
with visible as not materialized (
    select * from runtime.matters
    where tenant = %(tenant)s and principal = %(principal)s and role = ''
    union all
    select * from runtime.matters
    where tenant = %(tenant)s and principal <> %(principal)s and role = any (%(roles)s::text[])
    union all
    select * from runtime.matters
    where %(admin)s and tenant = %(tenant)s and principal <> %(principal)s and role = '' and need <> 'approval'
)
select body from visible
where open = %(open)s and need = any (%(needs)s::text[])
    and (%(root)s::bigint is null or root = %(root)s or session = %(root)s)
    and (%(session)s::bigint is null or (at, session, number) < (
        (select at from runtime.matters where session = %(session)s and number = %(number)s), %(session)s, %(number)s
    ))
order by at desc, session desc, number desc limit %(limit)s

-- name: take_notifications
update runtime.matters set notify_at = %(retry_at)s
where (session, number) in (
    select session, number from runtime.matters where notify_at <= %(now)s
    order by notify_at limit %(limit)s for update skip locked
)
returning body

-- name: reschedule_notification
update runtime.matters set notify_at = %s where session = %s and number = %s and notify_at = %s
