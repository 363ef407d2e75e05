-- The statements on the commit path. Each start installs them again, after the migrations.
--
-- As functions they are planned once for each connection, even behind a pooler. That plan is made while the tables
-- may still be empty, so the settings hold it to the indexes.

create or replace function runtime.cancel_pending(session_key bigint, lineage bigint[]) returns boolean
language sql stable as $$
    select exists (select from runtime.mail m where m.cancels and m.session = any (lineage || session_key))
$$;

create or replace function runtime.cancelling(root_key bigint) returns boolean
language sql stable as $$
    select exists (select from runtime.mail m where m.cancels and m.root = root_key)
$$;

-- Append many Sessions' commits, each of which stands or falls alone. Gives back the ones that fell.
-- `bodies` holds the payloads end to end, and items say where theirs are.
create or replace function runtime.append(writer_id integer, items json, bodies bytea, extras json)
returns table (rejected bigint, duplicate boolean)
language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_hashjoin = off
set enable_mergejoin = off set enable_bitmapscan = off set jit = off
as $$
declare
    accepted bigint[];
    created bigint[];
begin
    if extras -> 'created' is not null then
        with new as (
            insert into runtime.sessions (key, agent, revision, created_at, updated_at, writer, tenant, principal, lineage)
            select c.key, c.agent, c.revision, c.at, c.at, writer_id, c.tenant, c.principal, c.lineage
            from json_to_recordset(extras -> 'created')
                as c (key bigint, agent bigint, revision bigint, at bigint, tenant text, principal text, lineage bigint[])
            where c.lineage is null
                or exists (select from runtime.sessions r where r.key = c.lineage[1] and not r.erased for key share)
            on conflict do nothing
            returning key
        )
        select array_agg(key) into created from new;
    end if;

    with fenced as (
        update runtime.sessions s
        set head = i.head, updated_at = i.at, due_at = i.due, status = coalesce(i.status, s.status),
            revision = coalesce(i.revision, s.revision), title = coalesce(s.title, decode(i.title, 'base64'))
        from json_to_recordset(items) as i (
            key bigint, epoch bigint, after bigint, head bigint, at bigint, marks smallint, start integer, size integer,
            due bigint, receipt uuid, fingerprint bigint, command text, subject bigint, stamp integer, tools text[],
            status text, revision bigint, title text
        )
        where s.key = i.key and s.epoch = i.epoch and s.head = i.after
            and (i.receipt is null or (select true from runtime.receipts r where r.id = i.receipt) is null)
            and (i.stamp is null or (
                i.stamp = coalesce((select t.stamp from runtime.tenants t where t.name = s.tenant), 0)
                and (s.lineage is null or not runtime.cancel_pending(s.key, s.lineage))
            ))
            and (i.tools is null or (
                select true from runtime.matters m
                where m.root = coalesce(s.lineage[1], s.key) and m.open and m.session <> s.key
                    and m.need in ('unknown', 'doubt') and m.name = any (i.tools)
                limit 1
            ) is null and not runtime.cancelling(coalesce(s.lineage[1], s.key)))
        returning i.key, i.head, i.at, i.marks, i.start, i.size, i.receipt, i.fingerprint, i.command, i.subject
    ), logged as (
        insert into runtime.log (session, head, at, marks, body)
        select key, head, at, marks, substring(bodies from start for size) from fenced where size > 0
    ), receipted as (
        -- Two commits that race for one key fail the statement here, and are then tried one at a time.
        insert into runtime.receipts (id, fingerprint, subject, number, at, command)
        select receipt, fingerprint, key, subject, at, command from fenced where receipt is not null
    )
    select coalesce(array_agg(key), '{}') into accepted from fenced;

    if extras -> 'voids' is not null then
        insert into runtime.claims (session, attempt)
        select v.key, v.number from json_to_recordset(extras -> 'voids') as v (key bigint, number bigint)
        where v.key = any (accepted)
        on conflict do nothing;
    end if;

    if extras -> 'delivered' is not null then
        delete from runtime.mail m using json_to_recordset(extras -> 'delivered') as d (key bigint, number bigint)
        where m.id = d.number and d.key = any (accepted);
    end if;

    if extras -> 'mail' is not null then
        insert into runtime.mail (id, session, root, cancels, retry_at, body)
        select m.id, m.session, m.root, m.cancels, m.retry_at, decode(m.body, 'base64')
        from json_to_recordset(extras -> 'mail')
            as m (key bigint, id bigint, session bigint, root bigint, cancels boolean, retry_at bigint, body text)
        where m.key = any (accepted)
        on conflict do nothing;
    end if;

    if extras -> 'matters' is not null then
        insert into runtime.matters as old (session, number, root, at, notify_at, open, need, tenant, principal, role, name, body)
        select m.key, m.number, m.root, m.at, case when m.open and m.need <> 'doubt' then m.at end,
            m.open, m.need, m.tenant, m.principal, m.role, m.name, decode(m.body, 'base64')
        from json_to_recordset(extras -> 'matters') as m (
            key bigint, number bigint, root bigint, at bigint, open boolean, need text,
            tenant text, principal text, role text, name text, body text
        )
        where m.key = any (accepted)
        on conflict (session, number) do update set
            open = excluded.open,
            need = case when excluded.open then excluded.need else old.need end,
            body = case when excluded.open or old.need = 'approval' then excluded.body else old.body end,
            notify_at = case
                when excluded.notify_at is not null and (not old.open or old.need <> excluded.need) then excluded.notify_at
                else old.notify_at
            end;
    end if;

    if cardinality(accepted) < json_array_length(items) then
        delete from runtime.sessions s where s.key = any (created) and s.head = 0;
        return query
            select i.key, exists (select from runtime.receipts r where r.id = i.receipt)
            from json_to_recordset(items) as i (key bigint, receipt uuid)
            where i.key <> all (accepted);
    end if;
end
$$;

-- Become the writer of those Sessions that have no other, and read what it takes to load them.
-- With `suspect_strikes`, it leaves those that have that many.
-- The read is a statement of its own, so that it sees a commit that the update had to wait for.
create or replace function runtime.acquire(writer_id integer, keys bigint[], suspect_strikes integer)
returns table (
    key bigint, writer integer, epoch bigint, strikes integer, tenant text, stamp integer, cancelled boolean,
    cancelling boolean, doubts text[], checkpoint bytea, digest text, tail bytea[]
)
language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_hashjoin = off
set enable_mergejoin = off set jit = off
as $$
#variable_conflict use_column
begin
    update runtime.sessions s set writer = writer_id, epoch = s.epoch + 1, wake_at = null
    where s.key = any (keys) and not s.erased and (
        s.writer = writer_id or (s.writer is null and s.strikes >= 0 and (s.strikes >= suspect_strikes) is not true)
    );
    return query
        select s.key, coalesce(s.writer, 0), s.epoch, s.strikes, s.tenant,
            coalesce((select t.stamp from runtime.tenants t where t.name = s.tenant), 0),
            s.lineage is not null and runtime.cancel_pending(s.key, s.lineage),
            runtime.cancelling(coalesce(s.lineage[1], s.key)),
            array(
                select distinct m.name from runtime.matters m
                where m.root = coalesce(s.lineage[1], s.key) and m.open and m.session <> s.key
                    and m.need in ('unknown', 'doubt')
            ),
            c.body, c.digest,
            array(
                select l.body from runtime.log l
                where l.session = s.key and l.head > coalesce(c.head, 0) and s.writer = writer_id order by l.head
            )
        from runtime.sessions s left join runtime.checkpoints c on c.session = s.key and s.writer = writer_id
        where s.key = any (keys) and not s.erased;
end
$$;

-- Claim Attempts for a process, or void them if it is null or their authority has lapsed. Gives each one's holder.
create or replace function runtime.claim(items json)
returns table (session bigint, attempt bigint, process text)
language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_hashjoin = off
set enable_mergejoin = off set jit = off
as $$
#variable_conflict use_column
begin
    return query
        insert into runtime.claims as old (session, attempt, process)
        select distinct on (i.session, i.attempt) i.session, i.attempt,
            case when i.stamp = coalesce((select t.stamp from runtime.tenants t where t.name = s.tenant), 0)
                and (s.lineage is null or not runtime.cancel_pending(s.key, s.lineage))
            then i.process end
        from json_to_recordset(items) as i (session bigint, attempt bigint, process text, stamp integer)
        join runtime.sessions s on s.key = i.session and not s.erased
        order by i.session, i.attempt
        on conflict (session, attempt) do update set process = old.process
        returning old.session, old.attempt, old.process;
end
$$;

-- End the leases that were revoked, or ran out before a time, and give their Sessions a strike. Gives the time now.
-- The lock is a statement of its own, so that the update sees each Session that a dead writer took before it.
create or replace function runtime.reap(lapsed_before timestamptz) returns timestamptz
language plpgsql as $$
declare
    dead integer[] := array(
        select id from runtime.workers where expires_at < least(now(), coalesce(lapsed_before, '1970-01-01'))
        order by id for update
    );
begin
    if cardinality(dead) > 0 then
        update runtime.sessions
        set writer = null, epoch = epoch + 1, wake_at = due_at, struck_head = head,
            strikes = case when head = struck_head then strikes + 1 else 1 end
        where writer = any (dead);
        delete from runtime.workers where id = any (dead);
    end if;
    return now();
end
$$;
