-- name: add_schedule
insert into runtime.schedules (name, tick_at) values (%s, %s) on conflict do nothing

-- name: schedule
select tick_at, coalesce(session, 0) from runtime.schedules where name = %s

-- name: claim_tick
update runtime.schedules set tick_at = %(tick_at)s, session = nullif(%(session)s::bigint, 0)
where name = %(name)s and tick_at = %(last)s
