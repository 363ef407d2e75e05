-- Times are milliseconds since 1970, except leases, which go by the database's own clock.
-- Whatever holds users' content is bytea.

create table runtime.tenants (
    name text primary key,
    -- How many Policy revisions it has. An Attempt is recorded only if this is what its authorization saw.
    stamp integer not null default 0
);

create table runtime.tokens (
    key bigint primary key,
    digest bytea not null unique,
    tenant text not null references runtime.tenants,
    principal text not null,
    roles text[] not null,
    created_at bigint not null,
    expires_at bigint not null,
    revoked_at bigint
);
create index on runtime.tokens (tenant, created_at, key);

create table runtime.agents (
    key bigint primary key,
    tenant text not null references runtime.tenants,
    name text not null,
    -- By an app's code, as opposed to over HTTP.
    declared boolean not null,
    latest integer not null,
    created_at bigint not null
);
create index on runtime.agents (tenant, name, key);

create table runtime.revisions (
    key bigint primary key,
    agent bigint not null references runtime.agents,
    number integer not null,
    created_at bigint not null,
    definition bytea not null,
    unique (agent, number)
);

create table runtime.policies (
    tenant text not null references runtime.tenants,
    name text not null,
    revision integer not null,
    rules bytea not null,
    created_at bigint not null,
    primary key (tenant, name, revision)
);

-- One row for each incarnation of a session actor or a runner: its lease.
create table runtime.workers (
    id serial primary key,
    role text not null,
    pool bigint not null,
    -- Whether it may be given work. Null until it has started.
    ready boolean,
    expires_at timestamptz not null
);

-- Each commit updates its Session's row. None of the columns that it sets is indexed, which keeps the update cheap.
create table runtime.sessions (
    key bigint primary key,
    head bigint not null default 0,
    epoch bigint not null default 1,
    agent bigint not null,
    revision bigint not null,
    created_at bigint not null,
    updated_at bigint not null,
    -- When its work must be taken up, if its writer is lost.
    due_at bigint,
    -- The same, once it has no writer.
    wake_at bigint,
    writer integer references runtime.workers,
    -- How many writers have died holding it since it last parked, all while its head was `struck_head`.
    -- It is -1 for a Session that no writer may load again.
    strikes integer not null default 0,
    struck_head bigint,
    erased boolean not null default false,
    status text not null default 'open',
    tenant text not null,
    principal text not null,
    -- A child's ancestors, root first.
    lineage bigint[],
    title bytea
) with (fillfactor = 50);
create index on runtime.sessions (tenant, principal, created_at, key) where lineage is null and not erased;
create index on runtime.sessions ((lineage[1])) where lineage is not null;
create index on runtime.sessions (writer) where writer is not null;
create index on runtime.sessions (wake_at) where wake_at is not null;

create table runtime.log (
    session bigint not null,
    -- The number of the commit's last record.
    head bigint not null,
    at bigint not null,
    marks smallint not null,
    body bytea not null,
    primary key (session, head)
);

-- A cache of the fold of the log. A large one is in object storage, under `digest`.
create table runtime.checkpoints (
    session bigint primary key,
    head bigint not null,
    body bytea,
    digest text,
    check ((body is null) <> (digest is null))
);

-- The default compression takes longer to undo than all the rest of waking a long Session.
do $$ begin
    alter table runtime.checkpoints alter body set compression lz4;
exception when feature_not_supported then
    alter table runtime.checkpoints alter body set storage external;
end $$;

create table runtime.receipts (
    id uuid primary key,
    fingerprint bigint not null,
    -- The key of the Session, the revision or whatever else the command made, and a number within it.
    subject bigint not null,
    number bigint not null,
    at bigint not null,
    command text not null
);

-- Who may run a consequential Attempt. The first row wins, and one with no process voids the Attempt.
create table runtime.claims (
    session bigint not null,
    attempt bigint not null,
    process text,
    primary key (session, attempt)
);

-- Commands on their way to a Session. The commit that sends one inserts it, and the one that takes it deletes it.
create table runtime.mail (
    id bigint primary key,
    session bigint not null,
    root bigint not null,
    cancels boolean not null,
    retry_at bigint not null,
    body bytea not null
);
create index on runtime.mail (session) where cancels;
create index on runtime.mail (retry_at);

-- Approvals, and Operations that need a person or once did.
create table runtime.matters (
    session bigint not null,
    number bigint not null,
    root bigint not null,
    at bigint not null,
    -- When the app's on_event is next to be told of it.
    notify_at bigint,
    open boolean not null,
    need text not null,
    tenant text not null,
    principal text not null,
    role text not null,
    name text not null,
    body bytea not null,
    primary key (session, number)
);
create index on runtime.matters (tenant, principal, open, at, session, number);
create index on runtime.matters (tenant, role, open, at, session, number);
create index on runtime.matters (root) where open;
create index on runtime.matters (notify_at) where notify_at is not null;

-- Artifacts that callers upload. Those that a Session makes are in its log.
create table runtime.uploads (
    key bigint primary key,
    tenant text not null,
    principal text not null,
    media_type text not null,
    size_bytes integer not null,
    sha256 text not null,
    content bytea
);

-- The last tick of each schedule that has been dealt with, and the Session that it last started.
create table runtime.schedules (
    name text primary key,
    tick_at bigint not null,
    session bigint
);
