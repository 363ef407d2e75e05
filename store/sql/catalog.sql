-- name: add_tenant
insert into runtime.tenants (name) values (%s) on conflict do nothing

-- name: tenants
select name from runtime.tenants

-- name: add_agent
insert into runtime.agents (key, tenant, name, declared, latest, created_at) values (%s, %s, %s, %s, 0, %s)
on conflict do nothing

-- name: lock_agent
select latest from runtime.agents where key = %s for no key update

-- name: add_revision
with raised as (update runtime.agents set latest = %(number)s where key = %(agent)s)
insert into runtime.revisions (key, agent, number, created_at, definition)
values (%(key)s, %(agent)s, %(number)s, %(at)s, %(definition)b)

-- name: revision
select r.agent, r.number, a.tenant, r.created_at, r.definition
from runtime.revisions r join runtime.agents a on a.key = r.agent where r.key = %s

-- name: latest_revision
select r.key from runtime.agents a join runtime.revisions r on r.agent = a.key and r.number = a.latest where a.key = %s

-- name: named_revision
select r.key from runtime.agents a join runtime.revisions r on r.agent = a.key and r.number = a.latest
where a.tenant = %s and a.name = %s and not a.declared order by a.created_at desc limit 1

-- name: agents
select r.key from runtime.agents a join runtime.revisions r on r.agent = a.key and r.number = a.latest
where a.tenant = %(tenant)s and (not a.declared or a.name = any (%(declared)s::text[]))
    and (%(after)s::bigint is null
        or (a.name, a.key) > ((select name from runtime.agents where key = %(after)s and tenant = %(tenant)s), %(after)s))
order by a.name, a.key limit %(limit)s

-- name: revisions
select r.key from runtime.revisions r join runtime.agents a on a.key = r.agent
where a.tenant = %s and r.agent = %s and r.number < %s order by r.number desc limit %s

-- name: stamp_tenant
update runtime.tenants set stamp = stamp + 1 where name = %s

-- name: add_policy
insert into runtime.policies (tenant, name, revision, rules, created_at) values (%s, %s, %s, %b, %s)

-- name: policy
select name, revision, rules, created_at from runtime.policies
where tenant = %(tenant)s and name = %(name)s and (%(revision)s::integer is null or revision = %(revision)s)
order by revision desc limit 1

-- name: policies
select distinct on (name) name, revision, rules, created_at from runtime.policies
where tenant = %s and name > %s order by name, revision desc limit %s
